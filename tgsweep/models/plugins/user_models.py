"""Turns a user's model class into a catalogue entry, with defaults for what it leaves out."""

import traceback
from collections.abc import Callable
from inspect import isabstract
from types import ModuleType

import torch
from pydantic import ValidationError

from tgsweep.errors import InputError, unknown
from tgsweep.graph.events import GraphInfo
from tgsweep.models.base import Model
from tgsweep.models.catalog import MODELS, Entry
from tgsweep.models.configs import ModelConfig, OwnLossConfig, PairwiseConfig, TrainedConfig
from tgsweep.models.plugins.reads import STORED
from tgsweep.settings import Scalar, explain

_SOME_GRAPH = GraphInfo(nodes=30, node_features=2, edge_features=2)


def load_user_model(imported: Callable[[], ModuleType], class_name: str) -> Entry:
    try:
        found = vars(imported())
    except (Exception, SystemExit) as error:
        raise InputError(f"importing it raised {describe(error)}") from error
    classes = {name: each for name, each in found.items() if isinstance(each, type)}
    models = {n: c for n, c in classes.items() if issubclass(c, Model) and not isabstract(c)}
    if class_name not in found:
        raise InputError(unknown("class", class_name, models))
    if class_name not in models:
        raise InputError("it must be a subclass of tgsweep.Model, with a `score` method")
    model = models[class_name]
    config = _config_of(model)
    defaults: dict[str, object] = {"versioned": False}  # which would show it later events
    if issubclass(config, PairwiseConfig) and model.scale == Model.scale:
        defaults["scale"] = "logit"  # binary cross-entropy trains logits
    if "capturable" not in vars(model):  # a subclass must make this promise itself
        defaults["capturable"] = False
    if "score" in vars(model):  # inherited shortcuts would give the parent's scores
        shortcuts = ("tally", "shortlists", "score_grid")
        defaults |= {name: getattr(Model, name) for name in shortcuts if name not in vars(model)}
    model = type(model.__name__, (model,), defaults)
    return Entry(config, model, counts=model.tally is not Model.tally)


def describe(error: BaseException) -> str:
    """Formats an error on one line, with the last place in the user's code that it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename.startswith(STORED)]
    where = f" ({own[-1].filename.partition('/')[2]}, line {own[-1].lineno})" if own else ""
    return " ".join(f"{type(error).__name__}: {error}".split()) + where


def _config_of(model: type[Model]) -> type[ModelConfig]:
    config = getattr(model, "Config", None) or _inherited_config(model)
    if config is None:
        trained = _has_weights(model, PairwiseConfig())
        own_loss = model.loss is not Model.loss
        config = (OwnLossConfig if own_loss else PairwiseConfig) if trained else ModelConfig
    if not (isinstance(config, type) and issubclass(config, ModelConfig)):
        raise InputError(
            "its Config must be a subclass of tgsweep.ModelConfig, PairwiseConfig or OwnLossConfig"
        )
    for name, field in config.model_fields.items():
        if field.is_required() or not isinstance(field.default, Scalar):
            raise InputError(f"Config.{name} needs a default: a number, text, a bool or None")
    try:
        settings = config()
    except ValidationError as error:
        raise InputError(f"its Config rejects its own defaults: {explain(error)}") from error
    if not issubclass(config, TrainedConfig) and _has_weights(model, settings):
        raise InputError(
            "it has weights, which nothing would train: make its Config a tgsweep.PairwiseConfig, "
            "or register them as buffers"
        )
    if space := getattr(model, "search_space", None):
        config = type("Config", (config,), {"search_space": space, "__module__": model.__module__})
    return config


def _inherited_config(model: type[Model]) -> type[ModelConfig] | None:
    configs = {f"tgsweep.models.{entry.model}": entry.config for entry in MODELS.values()}
    places = (f"{parent.__module__}:{parent.__name__}" for parent in model.__mro__)
    return next((configs[place] for place in places if place in configs), None)


def _has_weights(model: type[Model], config: ModelConfig) -> bool:
    return any(each.requires_grad for each in built_small(model, config).parameters())


def built_small(model: type[Model], config: ModelConfig) -> Model:
    try:
        with torch.random.fork_rng(devices=[]):
            return model(config, _SOME_GRAPH)
    except Exception as error:
        raise InputError(
            f"{model.__name__}(config, graph) raised {describe(error)} on a small graph"
        ) from error
