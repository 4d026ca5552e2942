"""An importer for a model's stored source. Each version gets its own package, so it never clashes
with another version in the process or with the user's own imports of the same files."""

import builtins
import importlib
import linecache
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

from tgsweep.errors import InputError
from tgsweep.models.plugins.data_files import DataFile, mirrored, unpack
from tgsweep.models.plugins.local_code import installed_closure, local_roots, places_of, top_of
from tgsweep.models.plugins.reads import STORED, Watch, require_known
from tgsweep.models.plugins.source import ModelSource, fingerprints

_importing: ContextVar[str | None] = ContextVar("importing", default=None)
_numbers = count()
_MIRRORS: list[TemporaryDirectory[str]] = []  # removed when the process ends
_INSTALLED_DATA: defaultdict[str, list[DataFile]] = defaultdict(list)  # of a package's models


def run(code: ModelSource) -> ModuleType:
    """Imports a model's module. From then on, it may read only the files that its id covers."""
    if code.installed:
        return _run_installed(code)
    if code.origins is None:
        return Importer(code.files, {}).run(code.module)
    # `__file__` leads to the data as it was launched, and never to a file that has changed since.
    mirror = Path(f"/{STORED}")
    if code.data:
        _MIRRORS.append(TemporaryDirectory(prefix="tgsweep-model-"))
        unpack(code.data, mirror := Path(_MIRRORS[-1].name).resolve())
    places = {name: mirrored(origin, mirror) for name, origin in code.origins.items()}
    for name, place in places.items():
        _show_lines(str(place), code.files[name])
        if code.data:
            place.parent.mkdir(parents=True, exist_ok=True)
    importer = Importer(code.files, places)
    importer.confine(code, mirror)
    return importer.run(code.module)


def _run_installed(code: ModelSource) -> ModuleType:
    if fingerprints(installed_closure(code.module).texts) != fingerprints(code.files):
        raise InputError(
            f"the installed {code.module} is not the one that the sweep was launched with; "
            "install the same version everywhere, or launch again"
        )
    if code.origins is not None:
        data = _INSTALLED_DATA[package := top_of(code.module)]
        data += code.data
        Watch(package, places_of(package)[0], lambda path: require_known(path, data, None))
    return importlib.import_module(code.module)


def refuse_within_a_model_file() -> None:
    if _importing.get():
        raise InputError(
            "this file is run again to get its model; put the call under "
            '`if __name__ == "__main__":`'
        )


class Importer(MetaPathFinder, Loader):
    """Imports source files as the modules of a new package.

    Args:
        files: Text by path from the import root.
        places: The `__file__` of each.

    Attributes:
        on_import: Called with each name that the code imports. It may add to `files`.
    """

    def __init__(self, files: Mapping[str, str], places: Mapping[str, Path]) -> None:
        self.package = f"{STORED}{next(_numbers)}"
        self.on_import: Callable[[str], None] | None = None
        self._files, self._places = files, places
        self._importlib = ModuleType("importlib")
        vars(self._importlib).update(
            import_module=self._import_module, __getattr__=lambda name: getattr(importlib, name)
        )
        sys.meta_path.insert(0, self)

    def run(self, module: str) -> ModuleType:
        token = _importing.set(module)
        try:
            return importlib.import_module(f"{self.package}.{module}")
        finally:
            _importing.reset(token)

    def confine(self, code: ModelSource, mirror: Path | None = None) -> None:
        """Makes it an error to read a file, or import a local module, that the id leaves out."""
        allowed, data = {*code.libraries, *map(top_of, code.files)}, list(code.data)

        def require_covered(module: str) -> None:
            if (top := top_of(module)) not in allowed and local_roots(top):
                raise InputError(
                    f"the model imports {top}, which its id does not cover; "
                    "import it at the top of the file, and launch again"
                )

        self.on_import = require_covered
        folder = Path(next(iter((code.origins or {}).values()))).parent
        Watch(self.package, folder, lambda path: require_known(path, data, mirror))

    def close(self) -> None:
        sys.meta_path.remove(self)
        for name in [name for name in sys.modules if top_of(name) == self.package]:
            del sys.modules[name]

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, *parts = name.split(".")
        if package != self.package:
            return None
        if parts and self.on_import:
            self.on_import(".".join(parts))
        stem = "/".join(parts)
        for file in (f"{stem}/__init__.py", f"{stem}.py"):
            if file in self._files:
                return ModuleSpec(name, self, origin=file, is_package=file != f"{stem}.py")
        folder = not parts or any(file.startswith(f"{stem}/") for file in self._files)
        return ModuleSpec(name, self, is_package=True) if folder else None

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__ and (file := module.__spec__.origin):
            text, shown = self._files[file], f"{self.package}/{file}"
            _show_lines(shown, text)
            hooked = vars(builtins) | {"__import__": self._import}
            vars(module).update(__builtins__=hooked, __file__=str(self._places.get(file, shown)))
            exec(compile(text, shown, "exec", dont_inherit=True), vars(module))

    def _is_own(self, name: str, fromlist: Any = ()) -> bool:
        if self.on_import:
            for module in [f"{name}.{each}" for each in fromlist or ()] or [name]:
                self.on_import(module)
        return top_of(name) in map(top_of, self._files)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        if level or not self._is_own(name, fromlist):
            found = __import__(name, globals, locals, fromlist, level)
            return self._importlib if found is importlib and self.on_import else found
        found = __import__(f"{self.package}.{name}", globals, locals, fromlist)
        return found if fromlist else getattr(found, top_of(name))

    def _import_module(self, name: str, package: str | None = None) -> ModuleType:
        own = not name.startswith((".", STORED)) and self._is_own(name)
        return importlib.import_module(f"{self.package}.{name}" if own else name, package)


def _show_lines(file: str, text: str) -> None:
    """Has tracebacks and `inspect` show the stored lines, even if the file has changed since."""
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
