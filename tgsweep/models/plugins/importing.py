"""Running a model's stored source. Each version gets a package of its own, so that two versions
in one process, and the user's own imports of the same files, never meet."""

import builtins
import linecache
import sys
from collections.abc import Sequence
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
            # Tracebacks show these lines, whatever has become of the file.
            text, shown = self._files[file], f"{self.package}/{file}"
            linecache.cache[shown] = (len(text), None, text.splitlines(keepends=True), shown)
            vars(module).update(
                __builtins__=vars(builtins) | {"__import__": self._import}, __file__=shown
            )
            exec(compile(text, shown, "exec", dont_inherit=True), vars(module))

    def _import(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        if level or (top := name.partition(".")[0]) not in self._own:
            return __import__(name, globals, locals, fromlist, level)
        found = __import__(f"{self.package}.{name}", globals, locals, fromlist)
        return found if fromlist else getattr(found, top)
