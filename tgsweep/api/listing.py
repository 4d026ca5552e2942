"""All that a config can name."""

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
    """`models`, `datasets`, `probes` or `configs`; or the parameters of the model of that name."""
    if what in KINDS:
        rows = dict(zip(KINDS, (_models, _datasets, _probes, _configs), strict=True))[what]()
        return pd.DataFrame(rows, columns=["name", "about"])
    if ".py" not in what and what not in (names := [*KINDS, *MODELS, *installed_models()]):
        raise InputError(unknown("kind or model", what, names))
    config = entry_of(resolve(what, Path())[1] or what).config
    parameters = [
        (
            name,
            _spelt(field.default),
            _spelt(config.search_space[name]) if name in config.search_space else "",
        )
        for name, field in config.model_fields.items()
    ]
    return pd.DataFrame(parameters, columns=["parameter", "default", "search space"])


def _spelt(value: Any) -> str:
    """As a config would have it."""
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
        comment = takewhile(
            lambda line: line.startswith("# "), path.read_text("utf-8").splitlines()
        )
        yield name, " ".join(line[2:] for line in comment)
