"""Sees which files users' code opens, through Python's audit hook."""

import os
import sys
from collections.abc import Callable, Iterator
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any

from tgsweep.errors import InputError
from tgsweep.models.plugins.data_files import DataFile, checksum, mirrored
from tgsweep.models.plugins.local_code import is_library, top_of

STORED = "_tgsweep_"  # begins the name of each package that is imported from stored source
# Code that opens files for its own ends: imports, tracebacks, and compilers with their caches.
_BYSTANDERS = tuple(
    f"{module}."
    for module in (
        *("importlib._bootstrap", "_frozen_importlib", "importlib.metadata", "linecache"),
        *("torch._inductor", "torch._functorch", "torch._dynamo", "torch.utils.cpp_extension"),
        *("triton", "numba", __package__),
    )
)
_WATCHES: dict[str, "Watch"] = {}  # by package


class Watch:
    """Passes on each data file that a package's code is about to read."""

    def __init__(self, package: str, folder: Path, on_read: Callable[[Path], None]) -> None:
        self._folder, self._on_read = folder, on_read
        self._installed = not package.startswith(STORED)
        self._written: set[Path] = set()
        _WATCHES[package] = self
        _install_hook()

    def opening(self, path: Path, flags: int) -> None:
        if path.suffix == ".pyc" and path.parent.name == "__pycache__":
            path = Path(source_from_cache(path))
        if flags & (os.O_TRUNC | os.O_EXCL):
            self._written.add(path)
        elif not (flags & os.O_WRONLY or path in self._written) and self._is_data(path):
            self._on_read(path)

    def _is_data(self, path: Path) -> bool:
        if self._installed and path.is_relative_to(self._folder):
            return True
        # Libraries keep their caches and settings under hidden names in the home folder.
        home = Path(os.path.expanduser("~"))
        hidden = (each for each in (path, *path.parents) if each.name.startswith("."))
        if any(each.parent == home and not self._folder.is_relative_to(each) for each in hidden):
            return False
        return not is_library(path)


def require_known(path: Path, files: list[DataFile], mirror: Path | None) -> None:
    """Raises InputError if a model's id does not cover the content of a file that it reads."""
    origin = Path("/", path.relative_to(mirror)) if mirror and mirror in path.parents else path
    known = [file for file in files if file.origin == str(origin)]
    known = known or [file for file in files if mirror and mirrored(file.origin, mirror) == path]
    if not (path.is_file() or (origin.is_file() and not known)):
        return
    # On another machine, or from another working directory, it has another path.
    known = known or [file for file in files if Path(file.origin).name == path.name]
    if not (known and path.is_file()):
        raise InputError(
            f"the model reads {origin}, which its id does not cover; "
            "list the file in the class's `data_files`, and launch again"
        )
    if checksum(path) not in {file.checksum for file in known}:
        known[-1].require_equal(path)


@cache
def _install_hook() -> None:
    sys.addaudithook(_audit)  # for good: Python cannot remove one


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(arguments[0], int) and (watch := _caller()):
        watch.opening(Path(os.path.abspath(os.fsdecode(arguments[0]))), arguments[2])


def _caller() -> Watch | None:
    """The watch of the user's code on whose behalf a file is being opened."""
    for module in (modules := _modules(sys._getframe(1).f_back)):
        if f"{module}.".startswith(_BYSTANDERS):
            return None
        if watch := _WATCHES.get(top_of(module)):
            # An installed package may also hold the script that launches, or a listener.
            outer = next((each for each in modules if top_of(each) == "tgsweep"), "tgsweep.api")
            as_model = not outer.startswith(("tgsweep.api", "tgsweep.sweep"))
            return watch if as_model or module.startswith(STORED) else None
    return None


def _modules(frame: FrameType | None) -> Iterator[str]:
    while frame:
        yield str(frame.f_globals.get("__name__"))
        frame = frame.f_back
