"""Lists the models, datasets, probes and bundled configs that a user can name."""

import json
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

import pandas as pd

from tgsweep.data.catalog import GENERATORS
from tgsweep.data.public.downloads import find
from tgsweep.data.public.known import KNOWN
from tgsweep.errors import InputError, unknown
from tgsweep.models.catalog import MODELS
from tgsweep.models.plugins.naming import resolve
from tgsweep.models.plugins.registry import entry_of
from tgsweep.models.plugins.source import installed_models
from tgsweep.models.space import Range
from tgsweep.probes.catalog import PROBES
from tgsweep.sweep.config.loading import bundled_configs

KINDS = ("models", "datasets", "probes", "configs")


def available(what: str) -> pd.DataFrame:
    """Lists the names that a config can use, or the parameters of one model.

    Args:
        what: "models", "datasets", "probes" or "configs"; or a model's name or `file.py:Class`.

    Returns:
        A table of `name` and `about`; for a model, of `parameter`, `default` and `search space`.

    Raises:
        InputError: There is no such kind or model.
    """
    if what in KINDS:
        rows = dict(zip(KINDS, (_models, _datasets, _probes, _configs), strict=True))[what]()
        return pd.DataFrame(rows, columns=["name", "about"])
    if ".py" not in what and what not in (names := [*KINDS, *MODELS, *installed_models()]):
        raise InputError(unknown("kind or model", what, names))
    config = entry_of(resolve(what, Path())[1] or what).config
    space = {name: _formatted(values) for name, values in config.search_space.items()}
    fields = config.model_fields.items()
    parameters = [(name, _formatted(field.default), space.get(name, "")) for name, field in fields]
    return pd.DataFrame(parameters, columns=["parameter", "default", "search space"])


def _formatted(value: Any) -> str:
    """Formats a value as it would be written in a config."""
    plain = value.model_dump(exclude_defaults=True) if isinstance(value, Range) else value
    return json.dumps(plain).replace('"', "")


def _models() -> Iterator[tuple[str, str]]:
    for name, entry in MODELS.items():
        yield name, " ".join(entry.config.model_fields) or "no parameters"
    for name, point in installed_models().items():
        yield name, f"installed, from {point.value}"


def _datasets() -> Iterator[tuple[str, str]]:
    for name, known in KNOWN.items():
        yield name, known.credit + ("; on this machine" if find(name) else "")
    for name in GENERATORS:
        yield name, f"generated, as in {{generator: {name}}}"


def _probes() -> Iterator[tuple[str, str]]:
    for name, probe in PROBES.items():
        yield name, next(iter(probe.statistics.values()))


def _configs() -> Iterator[tuple[str, str]]:
    for name, path in bundled_configs().items():
        lines = path.read_text("utf-8").splitlines()
        comment = takewhile(lambda line: line.startswith("# "), lines)
        yield name, " ".join(line[2:] for line in comment)
