"""Opening plain, compressed and zipped files, and the limit on what they may unpack to."""

import io
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Self

import numpy as np
import pyarrow as pa

from tgsweep.data.tables.columns import all_shown
from tgsweep.errors import InputError

WORKBOOKS = (".xlsx", ".xlsm", ".xls")
_ARCHIVES = (".zip", *WORKBOOKS)  # a path may go on into one of these, to a file or a sheet
_COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")  # which Arrow unpacks
_ALWAYS_ALLOWED, _MAX_RATIO, _MAX_BYTES = 200 * 10**6, 100, 20 * 10**9
_NO_DATA = re.compile(r"(^|/)(\.|__MACOSX/|readme|licen[cs]e)|/$", re.IGNORECASE)


@dataclass(frozen=True)
class File:
    """The unpacked content of a file, which can be opened more than once."""

    open: Callable[[], IO[bytes]]
    suffix: str  # in lower case, without that of the compression
    stored: int  # bytes on disk

    @classmethod
    def at(cls, path: Path, member: str | None = None) -> Self:
        suffix, stored = path.suffix.lower(), path.stat().st_size
        if suffix == ".zip":
            member = _member(path, member)
            opener = partial(_open_member, path, member)
            return cls(opener, PurePosixPath(member).suffix.lower(), stored)
        if suffix in _COMPRESSED:
            suffix = path.with_suffix("").suffix.lower()
        if suffix in (".tar", ".tgz", ".7z", ".rar", ".xz"):
            raise InputError(f"a {suffix} archive is not read; unpack it, and give the file in it")
        return cls(partial(pa.input_stream, path), suffix, stored)

    def text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self.open(), encoding="utf-8-sig")

    def seekable(self) -> pa.NativeFile:
        """The content, for a format that is not read from front to back."""
        if isinstance(content := self.open(), pa.OSFile):
            return content
        content.close()
        self.count_lines()  # which applies the limit before anything is kept
        with self.open() as content:
            return pa.BufferReader(content.read())

    def count_lines(self) -> int:
        """Go through the content without keeping it, and stop where it exceeds the limit."""
        size, lines, last = 0, 0, b"\n"
        with self.open() as content:
            while block := content.read(2**20):
                require_within_limit(size := size + len(block), self.stored)
                lines += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
                last = block[-1:]
        return lines + (last != b"\n")


def require_within_limit(unpacked: int, stored: int) -> None:
    """Refuse a file of `stored` bytes that unpacks to far more."""
    limit = min(max(_ALWAYS_ALLOWED, _MAX_RATIO * stored), _MAX_BYTES)
    if unpacked > max(limit, stored):
        raise InputError(
            f"its {stored / 1e6:,.1f} MB unpack to more than {limit / 1e6:,.0f} MB. The limit is "
            f"{_MAX_RATIO} times a file's size, up to {_MAX_BYTES // 10**9} GB. If it is meant to "
            "be that large, give it as uncompressed text"
        )


def split_at_archive(path: Path) -> tuple[Path, str | None]:
    """Split `data.zip/ratings.csv` or `mail.xlsx/Sheet1` into the file and the name within it."""
    for parent in path.parents:
        if parent.suffix.lower() in _ARCHIVES and parent.is_file():
            return parent, path.relative_to(parent).as_posix()
    return path, None


def choose_part(path: Path, kind: str, names: list[str]) -> InputError:
    if not names:
        return InputError(f"it has no {kind} with data")
    example = f"{path}/{names[0][:200]}"
    return InputError(f"choose one of its {kind} ({all_shown(names)}), as in {example!r}")


def _member(path: Path, given: str | None) -> str:
    with zipfile.ZipFile(path) as archive:
        members = sorted(archive.infolist(), key=lambda member: -member.file_size)
    names = [member.filename for member in members]
    if given in names:
        return given
    tables = [name for name in names if not _NO_DATA.search(name)]
    if given or len(tables) != 1:
        raise choose_part(path, "files", tables)
    return tables[0]


def _open_member(path: Path, member: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:  # the member keeps the file open
        try:
            return archive.open(member)
        except RuntimeError as error:  # a password, or an unusual compression
            raise InputError("this zip cannot be opened here; unpack it first") from error
