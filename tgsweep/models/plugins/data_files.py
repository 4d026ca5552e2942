"""The files that a user's model depends on, other than the source that it carries."""

import hashlib
import os
import re
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.util import decode_source
from pathlib import Path, PurePath, PureWindowsPath

from tgsweep.errors import InputError
from tgsweep.models.plugins.syntax import fingerprint
from tgsweep.settings import Settings


class DataFile(Settings):
    """A file as it was when the sweep was launched."""

    name: str  # a relative path, which stays the same if the project moves
    checksum: str
    origin: str  # its absolute path
    content: str | None = None  # in base64, if it travels with the code

    def require_equal(self, path: Path) -> None:
        if checksum(path) != self.checksum:
            raise InputError(
                f"{path} has changed since the sweep was launched; put it back, or launch again"
            )


def checksum(path: Path) -> str:
    status = path.stat()
    return _checksum(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=4096)
def _checksum(path: Path, *version: int) -> str:
    if path.suffix == ".py":
        with suppress(SyntaxError, ValueError):
            return fingerprint(decode_source(path.read_bytes()))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def record(
    paths: Collection[Path], portable: Collection[Path], root: Path, room: int
) -> Iterator[DataFile]:
    """Records files. Of the `portable` ones, the smallest travel, up to `room` bytes in all."""
    outside = [path.parent for path in paths if not path.is_relative_to(root)]
    for path in sorted(paths, key=lambda path: (path.stat().st_size, path)):
        # A hidden file may hold secrets, and sweep folders get shared.
        content, hidden = None, any(part.startswith(".") for part in _below(path, [root]).parts)
        if path in portable and not hidden and (room := room - path.stat().st_size) >= 0:
            content = b64encode(path.read_bytes()).decode()
        yield DataFile(
            name=name_of(path, root, outside),
            checksum=checksum(path),
            origin=str(path),
            content=content,
        )


def name_of(path: PurePath, root: PurePath, outside: Iterable[PurePath]) -> str:
    """A file's path from the model's root, or else from what the folders `outside` it share."""
    if path.is_relative_to(root):
        return path.relative_to(root).as_posix()
    return f"../{_below(path, outside).as_posix()}"


def _below(path: PurePath, folders: Iterable[PurePath]) -> PurePath:
    """The path from its deepest parent that holds all the folders which are on its drive."""
    near = [folder for folder in folders if folder.anchor == path.anchor] or [path.parents[-1]]
    shared = next(top for top in path.parents if all(each.is_relative_to(top) for each in near))
    return path.relative_to(shared)


def require_unchanged(files: Iterable[DataFile]) -> None:
    """Checks the files that do not travel, since compiled code may read them unseen."""
    for file in files:
        if file.content is None and Path(file.origin).is_file():
            file.require_equal(Path(file.origin))


def mirrored(origin: str, mirror: Path) -> Path:
    """The place of an absolute path in a folder that stands for the root. A path from
    Windows keeps its drive and its folders on any system."""
    if not origin.startswith("/") and (path := PureWindowsPath(origin)).drive:
        return mirror.joinpath(re.sub(r"\W", "_", path.drive), *path.parts[1:])
    return mirror.joinpath(*Path(os.path.abspath(origin)).parts[1:])


def unpack(files: Iterable[DataFile], mirror: Path) -> None:
    """Writes out the files that travel, and links to the others."""
    for file in files:
        (path := mirrored(file.origin, mirror)).parent.mkdir(parents=True, exist_ok=True)
        if file.content is None:
            path.symlink_to(file.origin)
        else:
            path.write_bytes(b64decode(file.content))
