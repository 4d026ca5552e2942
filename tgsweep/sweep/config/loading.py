"""Loads a config from a YAML file, a bundled name or a mapping, and applies overrides."""

import copy
import math
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import CollectionNode, MappingNode

import tgsweep
from tgsweep.data.catalog import is_known
from tgsweep.errors import InputError, about, unknown
from tgsweep.models.plugins.importing import refuse_within_a_model_file
from tgsweep.models.plugins.registry import register
from tgsweep.settings import explain
from tgsweep.store.folder import SweepFolder
from tgsweep.sweep.config.schema import SweepConfig

_MAX_BYTES, _MAX_VALUES = 1_000_000, 1_000_000
# What a bare word stands for under each key, so that --set can reach inside it.
_SHORTHANDS = {
    "models": "name",
    "probes": "name",
    "datasets": "path",
    "search": "sampler",
    "negatives": "sampler",
    "split": "by",
}

ConfigSource = str | Path | Mapping[str, Any]
Data = Any  # a path, a known name, a table or an entry as in `datasets`; or a list of those


def bundled_configs() -> dict[str, Path]:
    package = Path(tgsweep.__file__).parent
    # Inside the package in a wheel, and beside it in a checkout.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_config(
    source: ConfigSource, data: Data = (), overrides: Sequence[str] = ()
) -> tuple[str, SweepConfig]:
    """The sweep's name and its config. Paths in a user's file are relative to that file."""
    refuse_within_a_model_file()
    if isinstance(source, Mapping):
        name, folder, content = "sweep", Path(), dict(source)
    else:
        path, bundled = Path(source).expanduser(), bundled_configs()
        folder = path.parent
        if not path.is_file():
            if str(source) not in bundled:
                nearby = [str(other) for other in sorted(path.parent.glob("*.y*ml"))[:20]]
                raise InputError(unknown("config", str(source), [*bundled, *nearby]))
            path = bundled[str(source)]
        name, content = path.stem, read_mapping(path)
    if listed := list(data) if isinstance(data, list | tuple) else [data]:
        content["datasets"] = list(map(_from_here, listed))
    for override in overrides:
        _apply(content, override)
    return name, validated(SweepConfig, content, folder)


def stored_config(folder: SweepFolder) -> SweepConfig:
    """The config of a sweep folder. This runs the stored code of any user's models."""
    content = folder.manifest().config
    for model in filter(lambda entry: entry.get("code"), content["models"]):
        with about(model["label"]):
            if register(folder.code(model["code"])) != model["code"]:
                raise InputError("its code in the sweep folder has changed; launch the sweep again")
    return SweepConfig.model_validate(content)


def validated[Checked](
    kind: type[Checked] | Any, content: object, folder: Path = Path()
) -> Checked:
    """Validates a user's input, with paths relative to `folder`, or raises `InputError`."""
    try:
        return TypeAdapter(kind).validate_python(content, context={"folder": folder})
    except ValidationError as error:
        raise InputError(explain(error)) from error


def _from_here(dataset: object) -> object:
    if is_known(dataset, Path()):
        return {"known": dataset}
    return (
        str(Path(dataset).expanduser().absolute()) if isinstance(dataset, str | Path) else dataset
    )


def read_mapping(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is over 1 MB, too large for a config; data goes after --data")
    try:
        content = parse_yaml(path.read_bytes(), path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if not isinstance(content, dict):
        raise InputError(
            f"{path}: expected a YAML mapping, such as one with `datasets:` and `models:`"
        )
    return content


def parse_yaml(text: bytes | str, origin: object) -> Any:
    try:
        # YAML 1.2, where 1e-4 is a number, `no` is a word and a repeated key is an error.
        yaml = YAML(typ="safe", pure=True)
        if _expanded_size(yaml.compose(text), {}) > _MAX_VALUES:
            raise ValueError(f"its aliases expand to over the limit of {_MAX_VALUES:,} values")
        return yaml.load(text)
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise InputError(
            f"{origin}{f', line {mark.line + 1}' if mark else ''}: {problem}"
        ) from error


def _expanded_size(node: Any, sizes: dict[int, float]) -> float:
    """The number of values in a YAML node, which is infinite if an alias contains itself."""
    if not isinstance(node, CollectionNode):
        return 1
    if id(node) not in sizes:
        sizes[id(node)] = math.inf
        inside = chain.from_iterable(node.value) if isinstance(node, MappingNode) else node.value
        sizes[id(node)] = 1 + sum(_expanded_size(each, sizes) for each in inside)
    return sizes[id(node)]


def parse_override(override: str) -> tuple[str, Any]:
    key, equals, text = override.partition("=")
    if not (key and equals):
        raise InputError(f"--set {override}: expected KEY=VALUE")
    return key, parse_yaml(text, f"--set {key}")


def _apply(content: dict[str, Any], override: str) -> None:
    """`models.tgn.params.lr=0.01`: an item of a list goes by its name or its position."""
    dotted, value = parse_override(override)
    *parents, last = dotted.split(".")
    node: Any = content
    shorthand = None
    for key in parents:
        if isinstance(node, list):
            place: int | str = _place(node, key, override)
        else:
            place, shorthand = key, _SHORTHANDS.get(key)
            node.setdefault(key, {})
        # A copy, since a YAML alias may share the original with another entry.
        node[place] = child = copy.copy(node[place])
        if isinstance(child, str) and shorthand:
            node[place] = child = {shorthand: child}
        if not isinstance(child, dict | list):
            raise InputError(f"--set {override}: {key} is a single value, with no keys inside")
        node = child
    node[_place(node, last, override) if isinstance(node, list) else last] = value


def _place(items: list[Any], key: str, override: str) -> int:
    names = [
        str(item.get("label", item.get("name", place)) if isinstance(item, dict) else item)
        for place, item in enumerate(items)
    ]
    names = [name.rpartition(":")[2] for name in names]  # a user's model goes by its class
    if key in names:
        return names.index(key)
    if key.isdecimal() and int(key) < len(items):
        return int(key)
    raise InputError(f"--set {override}: {unknown('entry', key, names)}")
