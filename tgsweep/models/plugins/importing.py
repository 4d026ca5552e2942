"""An importer for a model's stored source. Each version gets its own package, so it never clashes
with another version in the process or with the user's own imports of the same files."""

import builtins
import linecache
import sys
from contextvars import ContextVar
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from tgsweep.errors import InputError
from tgsweep.models.plugins.source import ModelSource

_importing: ContextVar[str | None] = ContextVar("importing", default=None)


def run(code: ModelSource) -> ModuleType:
    if code.installed:
        if ModelSource.installed_as(code.module, code.name) != code:
            raise InputError(
                f"the installed {code.module} is not the one that the sweep was launched with; "
                "install the same version everywhere, or launch again"
            )
        return import_module(code.module)
    sys.meta_path.insert(0, finder := _Sources(code))
    token = _importing.set(code.module)
    try:
        return import_module(f"{finder.package}.{code.module}")
    finally:
        _importing.reset(token)


def refuse_within_a_model_file() -> None:
    if _importing.get():
        raise InputError(
            "this file is run again to get its model; put the call under "
            '`if __name__ == "__main__":`'
        )


class _Sources(MetaPathFinder, Loader):
    def __init__(self, code: ModelSource) -> None:
        self.package = f"_tgsweep_{code.id.partition('@')[2]}"
        self._files = code.files
        self._own = {name.partition("/")[0].removesuffix(".py") for name in code.files}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, *parts = name.split(".")
        if package != self.package:
            return None
        stem = "/".join(parts)
        for file in (f"{stem}/__init__.py", f"{stem}.py"):
            if file in self._files:
                return ModuleSpec(name, self, origin=file, is_package=file != f"{stem}.py")
        folder = not parts or any(file.startswith(f"{stem}/") for file in self._files)
        return ModuleSpec(name, self, is_package=True) if folder else None

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__ and (file := module.__spec__.origin):
            # Tracebacks show the stored lines, even if the file has changed since.
            text, shown = self._files[file], f"{self.package}/{file}"
            linecache.cache[shown] = (len(text), None, text.splitlines(keepends=True), shown)
            hooked = vars(builtins) | {"__import__": self._import}
            vars(module).update(__builtins__=hooked, __file__=shown)
            exec(compile(text, shown, "exec", dont_inherit=True), vars(module))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        if level or (top := name.partition(".")[0]) not in self._own:
            return __import__(name, globals, locals, fromlist, level)
        found = __import__(f"{self.package}.{name}", globals, locals, fromlist)
        return found if fromlist else getattr(found, top)
