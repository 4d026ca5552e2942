"""A user's model as source text, which a sweep folder keeps and a job carries."""

import ast
import tokenize
from collections.abc import Iterator
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import Self

from tgsweep.errors import InputError, nearest
from tgsweep.settings import Settings, digest

_MAX_BYTES = 5_000_000


class ModelSource(Settings):
    """The source files of a user's model, and the module and name of its class."""

    module: str
    name: str
    files: dict[str, str]  # text by path from the import root: the module and what it imports
    installed: bool = False  # if so, it is imported as usual and must match these files

    @classmethod
    def in_file(cls, path: Path, name: str) -> Self:
        """Reads a file, and the files that it imports from its folder or its package's folder."""
        if not path.is_file():
            guess = nearest(path.name, (other.name for other in path.parent.glob("*.py")))
            hint = f"; did you mean {guess!r}?" if guess else ""
            raise InputError(f"no such file: {path}{hint}")
        if "." in path.stem:
            raise InputError(f"Python cannot import {path.name}; leave out the dots in its name")
        root = path.parent
        while (root / "__init__.py").is_file() and root.name.isidentifier():
            root = root.parent
        module = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        return cls(module=module, name=name, files=_closure(root, module, ""))

    @classmethod
    def installed_as(cls, module: str, name: str) -> Self:
        package = module.partition(".")[0]
        if not (spec := find_spec(package)):
            raise InputError(f"no module named {package!r} is installed")
        root = Path(next(iter(spec.submodule_search_locations or [spec.origin or ""]))).parent
        return cls(module=module, name=name, files=_closure(root, module, package), installed=True)

    @cached_property
    def id(self) -> str:
        """The model's name in a trial. It holds no path, so moving the files retrains nothing."""
        return f"{self.name}@{digest([self.module, self.name, self.files])}"


def installed_models() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group="tgsweep.models")}


def files_of(module: str) -> Iterator[str]:
    """Yields the files that could define a dotted module name or one of its parents."""
    parts = module.split(".")
    for depth in range(1, len(parts) + 1):
        stem = "/".join(parts[:depth])
        yield from (f"{stem}/__init__.py", f"{stem}.py")


def _closure(root: Path, module: str, package: str) -> dict[str, str]:
    """Reads the files under `root` that the module's imports reach, within `package` if given."""
    files: dict[str, str] = {}
    pending = list(files_of(module))
    while pending:
        if (name := pending.pop()) in files or not (root / name).is_file():
            continue
        try:
            if (root / name).stat().st_size + sum(map(len, files.values())) > _MAX_BYTES:
                raise ValueError("with it, the model's code is over the limit of 5 MB")
            with tokenize.open(root / name) as file:
                files[name] = file.read()
            tree = ast.parse(files[name], name)
        except (OSError, SyntaxError, ValueError) as error:
            raise InputError(f"{name}: {error}") from error
        for imported in _imports(tree, PurePosixPath(name).parent.parts):
            top = imported.partition(".")[0]
            if top == package or (not package and top != "tgsweep"):
                pending += files_of(imported)
    return dict(sorted(files.items()))


def _imports(tree: ast.AST, package: tuple[str, ...]) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            for alias in node.names:  # which may be a module
                yield ".".join(filter(None, [*base, node.module, alias.name]))
