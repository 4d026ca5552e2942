"""Tells a user's files from those of libraries, and follows imports through them."""

import sys
import sysconfig
import tokenize
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path, PurePosixPath

from tgsweep.errors import InputError
from tgsweep.models.plugins.syntax import imports

MAX_BYTES = 5_000_000  # of all that travels with a model
_SITES = {"site-packages", "dist-packages"}

Roots = Callable[[str], list[Path]]  # the folders that a top-level module is imported from


def is_library(path: Path) -> bool:
    """Whether a file belongs to Python, an installed package, tgsweep or the system."""
    if _SITES & {*path.parts}:
        return True
    return any(map(path.resolve().is_relative_to, _library_folders(*map(str, sys.path))))


@cache
def _library_folders(*search_path: str) -> list[Path]:
    folders = [Path(__file__).parents[2], Path(sysconfig.get_path("stdlib"))]
    folders += map(Path, ("/proc", "/sys", "/etc", "/System"))
    for prefix in ("/usr", sys.prefix, sys.base_prefix):
        if not Path(prefix, "pyvenv.cfg").is_file():  # which may be a project's own folder
            folders += (Path(prefix, name) for name in ("lib", "share", "ssl"))
    # Where `pip install --target` has put packages.
    for entry in (each for each in search_path if not _SITES & {*Path(each).parts}):
        for record in Path(entry).glob("*.dist-info/RECORD"):
            lines = record.read_text(errors="replace").splitlines()
            tops = {line.partition(",")[0].partition("/")[0] for line in lines}
            folders += (Path(entry, top) for top in tops - {"", ".", ".."})
    return [folder.resolve() for folder in folders]


def places_of(package: str) -> list[Path]:
    """The file or the folders that Python would import a top-level module from."""
    with suppress(ImportError, ValueError):
        if package != "__main__" and (spec := find_spec(package)):
            file = [spec.origin] if spec.origin and spec.has_location else []
            return [Path(place).resolve() for place in spec.submodule_search_locations or file]
    return []


def local_roots(package: str) -> list[Path]:
    return [place.parent for place in places_of(package) if not is_library(place)]


def top_of(name: str) -> str:
    """The top-level module of a dotted name, or of a path from an import root."""
    return name.partition("/")[0].partition(".")[0]


def read_source(name: str, path: Path) -> tuple[str, list[str]]:
    """Returns a file's text, and the modules that it imports."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError("it is over the limit of 5 MB")
        with tokenize.open(path) as file:
            text = file.read()
        return text, list(imports(text, PurePosixPath(name).parent.parts))
    except SyntaxError as error:
        raise InputError(f"{name}: {error.msg} (line {error.lineno})") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{name}: {error}") from error


class Closure:
    """The source files that importing a module can reach within some roots."""

    def __init__(self, module: str, roots: Roots, strict: bool = True) -> None:
        self.paths: dict[str, Path] = {}  # by path from its root, as is the next
        self.texts: dict[str, str] = {}  # unless `strict`, it lacks the files that do not parse
        self.imported, pending, roots = {module}, [module], cache(roots)
        while pending:
            if (top := top_of(module := pending.pop())) == "tgsweep":
                continue
            for name in _files_of(module):
                found = (root / name for root in roots(top) if (root / name).is_file())
                if name in self.paths or not (path := next(found, None)):
                    continue
                self.paths[name] = path
                with suppress(*() if strict else [InputError]):
                    self.texts[name], modules = read_source(name, path)
                    pending += {*modules} - self.imported
                    self.imported.update(modules)


def installed_closure(module: str) -> Closure:
    """The files of an installed module's own package that it reaches."""
    package = top_of(module)
    if not (places := places_of(package)):
        raise InputError(f"no module named {package!r} is installed")
    return Closure(module, lambda top: [places[0].parent] * (top == package))


def _files_of(module: str) -> Iterator[str]:
    """Yields the files that could define a dotted module name or one of its parents."""
    parts = module.split(".")
    for depth in range(1, len(parts) + 1):
        stem = "/".join(parts[:depth])
        yield from (f"{stem}/__init__.py", f"{stem}.py")
