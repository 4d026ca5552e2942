"""An entry of a config's `models`."""

import math
from functools import cached_property
from itertools import islice, product
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from tgsweep.data.catalog import Source
from tgsweep.data.synthetic.configs import Shift
from tgsweep.errors import unknown
from tgsweep.models.catalog import ORACLE
from tgsweep.models.configs import ADDED, ModelConfig
from tgsweep.models.plugins.naming import model_reference, resolve
from tgsweep.models.plugins.registry import entry_of
from tgsweep.models.space import Range, Space
from tgsweep.settings import AnyNumber, Name, Scalar, Settings, explain

_CHECKED_COMBINATIONS = 2000
_LEAKS = " (leaks)"


class ModelEntry(Settings):
    """A model with its label, and its parameters as values, choices or ranges."""

    name: str
    code: str | None = None  # for a user's model, the id of its code as it was launched
    label: Name  # what the tables call it; by default its name
    params: dict[str, Scalar | tuple[Scalar, ...] | Range] = Field(default_factory=dict)
    datasets: AnyNumber[Name] | None = None  # by default all; with none, only probes run it

    @model_validator(mode="before")
    @classmethod
    def _with_code(cls, given: Any, info: ValidationInfo) -> Any:
        """Resolves the name. A stored config has no context, and keeps its stored code."""
        given = {"name": given} if isinstance(given, str | type) else given
        if not isinstance(given, dict) or not isinstance(
            name := model_reference(given.get("name")), str
        ):
            return given
        if given.get("code") and not info.context:
            return given
        name, code = resolve(name, info.context["folder"] if info.context else Path())
        return {**given, "name": name, "code": code}

    @classmethod
    def expand(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        label = given.get("label", str(given.get("name")).rpartition(":")[2])
        params = given.get("params")
        passes = params.get("second_pass") if isinstance(params, dict) else None
        # In the label, so that every table, figure and run says so.
        if "batch" in (passes if isinstance(passes, list | tuple) else [passes]):
            label = str(label).removesuffix(_LEAKS) + _LEAKS
        return {**given, "label": label}

    def runs_on(self, source: Source) -> bool:
        chosen = self.datasets is None or source.name in self.datasets
        return chosen and (self.name != ORACLE or isinstance(source, Shift))

    @field_validator("params", mode="before")
    @classmethod
    def _typed_params(cls, given: Any, info: ValidationInfo) -> Any:
        if "name" not in info.data:
            return {}
        config = entry_of(info.data.get("code") or info.data["name"]).config
        given = dict.fromkeys(config.search_space, "search") if given == "search" else given
        if not isinstance(given, dict):
            raise ValueError("expected `search`, or parameters with values, as in {lr: 0.001}")
        if given.get("lr") == "search" and "learn_time" in config.search_space:
            given = {"learn_time": "search", **given}  # those rates would erase a trained encoding
        return {name: _typed_param(config, name, value) for name, value in given.items()}

    @model_validator(mode="after")
    def _combinations_are_valid(self) -> Self:
        corners = [
            (options.low, options.high) if isinstance(options, Range) else options
            for options in self.space.values()
        ]
        for values in islice(product(*corners), _CHECKED_COMBINATIONS):
            point = dict(zip(self.space, values, strict=True))
            try:
                self.config.model_validate(self.resolve(point))
            except ValidationError as error:
                raise ValueError(f"{explain(error)}{f' (at {point})' if point else ''}") from error
        return self

    @property
    def key(self) -> str:
        """The model's name in a `TrialSpec`."""
        return self.code or self.name

    @property
    def config(self) -> type[ModelConfig]:
        return entry_of(self.key).config

    @cached_property
    def space(self) -> Space:
        return {
            name: value for name, value in self.params.items() if isinstance(value, tuple | Range)
        }

    @property
    def grid_size(self) -> float:
        """The number of configurations, which is infinite with a range."""
        sizes = (len(each) if isinstance(each, tuple) else math.inf for each in self.space.values())
        return math.prod(sizes)

    def known(self, params: dict[str, Scalar]) -> dict[str, Scalar]:
        return {name: value for name, value in params.items() if name in self.config.model_fields}

    def with_params(self, params: dict[str, Scalar]) -> Self:
        given = self.model_dump(include={"name", "code", "label"})
        return self.model_validate(given | {"params": self.params | params})

    def may_be(self, name: str, value: Scalar) -> bool:
        given = self.params.get(name)
        return value in given if isinstance(given, tuple) else given == value

    def is_integer(self, name: str) -> bool:
        return self.config.model_fields[name].annotation is int

    def resolve(self, point: dict[str, Scalar]) -> dict[str, Scalar]:
        """Every parameter at this point of the space, but for `ADDED` ones at their defaults."""
        defaults = {name: field.default for name, field in self.config.model_fields.items()}
        fixed = {name: value for name, value in self.params.items() if isinstance(value, Scalar)}
        params = {**defaults, **fixed, **point}
        for name, field in self.config.model_fields.items():
            if ADDED in field.metadata and params[name] == field.default:
                del params[name]
        return params


def _typed_param(config: type[ModelConfig], name: str, given: Any) -> Any:
    """Values take their parameter's type, so that 1 and 1.0 name the same trial."""
    if name not in config.model_fields:
        raise ValueError(unknown("parameter", name, config.model_fields))
    if given == "search":
        if name not in config.search_space:
            raise ValueError(f"{name}: the model has no search space for it; give choices")
        given = config.search_space[name]
    field = config.model_fields[name]
    annotation: Any = Annotated[field.annotation, field]
    adapter: TypeAdapter[Any] = TypeAdapter(annotation, config={"allow_inf_nan": False})
    try:
        if isinstance(given, dict | Range):
            span = Range.model_validate(given)
            adapter.validate_python(span.low), adapter.validate_python(span.high)
            return span
        if given in ([], ()):
            raise ValueError(f"{name}: give at least one choice")
        if isinstance(given, list | tuple):
            return tuple(dict.fromkeys(map(adapter.validate_python, given)))
        return adapter.validate_python(given)
    except ValidationError as error:
        raise ValueError(f"{name}: {explain(error)}") from error
