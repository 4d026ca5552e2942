"""Finds the files that a user's model depends on, by importing it and building it once."""

import glob
import importlib
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import ModuleType

from tgsweep.errors import InputError, nearest
from tgsweep.models.catalog import Entry
from tgsweep.models.plugins.data_files import record
from tgsweep.models.plugins.importing import Importer, run
from tgsweep.models.plugins.local_code import (
    MAX_BYTES,
    Closure,
    installed_closure,
    local_roots,
    places_of,
    top_of,
)
from tgsweep.models.plugins.reads import Watch
from tgsweep.models.plugins.registry import register
from tgsweep.models.plugins.source import ModelSource
from tgsweep.models.plugins.syntax import strings
from tgsweep.models.plugins.user_models import built_small, load_user_model

# Formats whose readers are compiled code, which opens files without the audit hook's knowledge.
_READ_UNSEEN = tuple(".safetensors .h5 .hdf5 .parquet .arrow .feather .onnx .sqlite .db".split())
# By installed package, which a process imports only once.
_READ_ON_IMPORT: defaultdict[str, set[Path]] = defaultdict(set)


def from_file(path: Path, name: str) -> str:
    """Registers a class of a file, and returns its id."""
    root, module = _root_and_module(path)
    found = _Dependencies(root)
    found.add(module)
    importer = Importer(found.texts, found.paths)
    importer.on_import = found.add
    Watch(importer.package, root, found.opened.add)
    try:
        entry = found.load(lambda: importer.run(module), name)
        code = found.source(module, name, entry)
    except BaseException:
        importer.close()
        raise
    if code.data:  # import it again, beside its copy of the data
        importer.close()
        return register(code)
    importer.confine(code)
    return register(code, entry)


def from_package(module: str, name: str) -> str:
    """Registers a class of an installed package, and returns its id."""
    own, folder = installed_closure(module), places_of(package := top_of(module))[0]
    found = _Dependencies(folder.parent, installed=True)
    found.carry(own)

    def imported() -> ModuleType:
        Watch(package, folder, _READ_ON_IMPORT[package].add)
        try:
            return importlib.import_module(module)
        finally:
            found.opened |= _READ_ON_IMPORT[package]
            Watch(package, folder, found.opened.add)

    entry = found.load(imported, name)
    run(code := found.source(module, name, entry))
    return register(code, entry)


class _Dependencies:
    """The files that a model has been found to depend on so far."""

    def __init__(self, root: Path, installed: bool = False) -> None:
        self.texts: dict[str, str] = {}  # the source that travels, by path from its import root
        self.paths: dict[str, Path] = {}
        self.opened: set[Path] = set()
        self._root, self._installed = root, installed
        self._in_place: set[Path] = set()  # local code that is imported as usual
        self._imported: set[str] = set()
        self._libraries: set[str] = set()

    def add(self, module: str) -> None:
        """Adds what an import reaches, in the model's folder or else on `sys.path`."""
        top = top_of(module)
        if top in self._libraries or f"{module.replace('.', '/')}.py" in self.texts:
            return
        if not self._installed:
            self.carry(Closure(module, lambda _: [self._root]))
        if self._is_beside(top):
            return
        outside = Closure(module, local_roots, strict=False)
        compiled = {*_compiled({*map(top_of, outside.imported)})}
        if top in map(top_of, self.texts) or (not compiled and self._can_carry(outside)):
            self.carry(outside)
        else:
            self._in_place |= {*outside.paths.values(), *compiled}
        if top not in map(top_of, self.texts) and places_of(top) and not local_roots(top):
            self._libraries.add(top)

    def carry(self, closure: Closure) -> None:
        for name, text in closure.texts.items():
            self.texts.setdefault(name, text)
            self.paths.setdefault(name, closure.paths[name])
            if self._room() < 0:
                raise InputError(f"{name}: with it, the model's code is over the limit of 5 MB")
        self._imported |= closure.imported

    def load(self, imported: Callable[[], ModuleType], name: str) -> Entry:
        """Imports and builds the model, then follows the imports that have not run."""
        search_path, followed = sys.path[:], set[str]()
        importlib.invalidate_caches()
        try:
            entry = load_user_model(imported, name)
            with suppress(InputError):  # it may need the real graph, or other parameters
                built_small(entry.load(), entry.config())
            while pending := sorted(self._imported - followed):
                followed.update(pending)
                for module in pending:
                    self.add(module)
            return entry
        finally:
            # Where it found its own modules must not decide where another model finds them.
            used = {each.parents[name.count("/")] for name, each in self.paths.items()}
            needed = {place.parent for top in self._others() for place in places_of(top)}
            sys.path[:] = [
                each
                for each in sys.path
                if each in search_path or Path(each).resolve() not in used - needed
            ]

    def source(self, module: str, name: str, entry: Entry) -> ModelSource:
        stem = module.replace(".", "/")
        folder = (self.paths.get(f"{stem}/__init__.py") or self.paths[f"{stem}.py"]).parent
        paths = {*self.opened, *self._in_place, *self._named(folder), *_declared(entry, folder)}
        paths = {Path(os.path.abspath(path)) for path in paths if os.path.isfile(path)}
        portable = () if self._installed else self.opened
        try:
            data = tuple(record(paths, portable, self._root, self._room()))
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
        return ModelSource(
            module=module,
            name=name,
            files=dict(sorted(self.texts.items())),
            installed=self._installed,
            origins={file: str(path) for file, path in self.paths.items()},
            libraries=tuple(sorted(self._others())),
            data=data,
        )

    def _others(self) -> set[str]:
        """The packages that it imports as usual."""
        parts = {top_of(part) for path in self._in_place for part in path.parts}
        return self._libraries | (parts & {*map(top_of, self._imported)})

    def _room(self) -> int:
        return MAX_BYTES - sum(map(len, self.texts.values()))

    def _is_beside(self, top: str) -> bool:
        return any(top_of(n) == top and p == self._root / n for n, p in self.paths.items())

    def _can_carry(self, outside: Closure) -> bool:
        """Whether local code from elsewhere fits, and would still import the same files."""
        tops = {*map(top_of, outside.imported)}
        shadowed = (top for top in tops if Closure(top, lambda _: [self._root], False).paths)
        return (
            not self._installed
            and outside.texts.keys() == outside.paths.keys()
            and not self._in_place & {*outside.paths.values()}
            and sum(map(len, outside.texts.values())) <= self._room()
            and all(self._root in local_roots(top) for top in shadowed)
        )

    def _named(self, folder: Path) -> Iterator[Path]:
        """Yields the files that the source names and that could be read unseen."""
        for file, text in self.texts.items():
            for name in strings(text):
                if name.endswith(_READ_UNSEEN):
                    for base in (self.paths[file].parent, folder, Path()):
                        yield base / os.path.expanduser(name)


def _root_and_module(path: Path) -> tuple[Path, str]:
    """The folder that a file is imported from, which is its package's if it has one."""
    if not path.is_file():
        guess = nearest(path.name, (other.name for other in path.parent.glob("*.py")))
        hint = f"; did you mean {guess!r}?" if guess else ""
        raise InputError(f"no such file: {path}{hint}")
    if "." in path.stem:
        raise InputError(f"Python cannot import {path.name}; leave out the dots in its name")
    root = folder = path.parent.resolve()
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    return root, ".".join((*folder.relative_to(root).parts, path.stem)).removesuffix(".__init__")


def _compiled(packages: set[str]) -> Iterator[Path]:
    """Yields the extension modules of those packages that are local."""
    for place in (place for each in packages if local_roots(each) for place in places_of(each)):
        files = place.rglob("*") if place.is_dir() else [place]
        yield from (file for file in files if file.name.endswith(tuple(EXTENSION_SUFFIXES)))


def _declared(entry: Entry, folder: Path) -> Iterator[Path]:
    """Yields the files that the class's `data_files` lists."""
    listed = getattr(entry.load(), "data_files", ())
    patterns = [listed] if isinstance(listed, str | Path) else listed
    if not (
        isinstance(patterns, list | tuple | set)
        and all(isinstance(each, str | Path) for each in patterns)
    ):
        raise InputError("its `data_files` must be a list of paths or patterns")
    for pattern in map(os.path.expanduser, patterns):
        matches = [pattern, *glob.glob(pattern, root_dir=folder, recursive=True)]
        if not (files := [folder / each for each in matches if (folder / each).is_file()]):
            raise InputError(f"data_files: no file matches {folder / pattern}")
        yield from files
