"""The names by which a config or a command can refer to a model."""

import inspect
import sys
from pathlib import Path

from tgsweep.errors import InputError, about, unknown
from tgsweep.models.catalog import MODELS
from tgsweep.models.plugins.source import installed_models


def model_reference(model: object) -> object:
    """Turns a class into `file.py:Class`, and returns anything else unchanged."""
    if not isinstance(model, type):
        return model
    name = model.__name__
    module = sys.modules.get(model.__module__)
    file = getattr(module, "__file__", None) and inspect.getsourcefile(model)
    if not file or getattr(module, name, None) is not model:
        raise InputError(
            f"workers get a model as its file, so define {name} at the top level of one. "
            "In a notebook, start its cell with `%%writefile my_models.py`, and name it as "
            f"'my_models.py:{name}'"
        )
    return f"{file}:{name}"


def resolve(name: str, folder: Path) -> tuple[str, str | None]:
    """Returns the name with any path made absolute and, for a user's model, its source's id."""
    if name in MODELS:
        return name, None
    from tgsweep.models.plugins import discovery  # which imports PyTorch

    file, _, attribute = name.rpartition(":")
    if file.endswith(".py"):
        path = (folder / Path(file).expanduser()).absolute()
        with about(name):
            return f"{path}:{attribute}", discovery.from_file(path, attribute)
    if name.endswith(".py"):
        raise InputError(f"name the class too, as in {name}:MyModel")
    if not (point := installed_models().get(name)):
        known = unknown("model", name, [*MODELS, *installed_models()])
        raise InputError(f"{known}, or one of your own as file.py:Class")
    with about(name):
        return name, discovery.from_package(point.module, point.attr)
