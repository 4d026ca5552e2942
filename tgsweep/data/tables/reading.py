"""Reading a table in any supported format into columns by role, and features."""

import csv
import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tgsweep.data.tables.column_roles import ColumnSpec, Layout
from tgsweep.data.tables.columns import Column, as_labels
from tgsweep.data.tables.in_memory import InMemory
from tgsweep.data.tables.text_files import read_body, read_head
from tgsweep.data.tables.text_layout import detect_layout
from tgsweep.errors import InputError, about

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", None: "white space"}


@dataclass(frozen=True)
class Table:
    """The columns and features that were read from a table, and a description of how."""

    columns: dict[str, Column]  # by role
    features: np.ndarray  # [rows, F] float32
    layout: Layout
    description: str

    @classmethod
    def joined(cls, parts: Sequence[Self], names: Sequence[str]) -> Self:
        first = parts[0]
        for part, name in zip(parts, names, strict=True):
            if part.features.shape[1] != first.features.shape[1]:
                raise InputError(f"{name} and {names[0]} differ in their number of features")
        columns = {
            role: Column.joined([part.columns[role] for part in parts], names)
            for role in first.columns
        }
        features = np.concatenate([part.features for part in parts])
        description = f"{len(parts)} files; {names[0]} is {first.description}"
        return cls(columns, features, first.layout, description)


def matching(path: Path) -> list[Path]:
    """The path itself or, where there is no such file, what it matches as a glob."""
    if path.exists():
        return [path]
    folder = next(each for each in path.absolute().parents if each.exists())  # which may hold a [
    found = glob.glob(str(path.absolute().relative_to(folder)), root_dir=folder, recursive=True)
    return sorted(folder / each for each in found if (folder / each).is_file())


def read_table(origin: Path | InMemory, spec: ColumnSpec) -> Table:
    """Read a table, file or glob. Skip only blank rows, and titles and comments at the top."""
    if isinstance(origin, InMemory):
        spec = spec._replace(usual_features=origin.features)
        return _typed(origin.table, spec, f"a {origin.kind}")
    paths = matching(origin)
    return read_files(paths, spec) if paths not in ([], [origin]) else _file(origin, spec)


def read_files(paths: Sequence[Path], spec: ColumnSpec) -> Table:
    """Read files into one table. Each file has its own header, or none."""
    names = [path.name for path in paths]
    names = names if len(set(names)) == len(names) else list(map(str, paths))
    parts = []
    for path, name in zip(paths, names, strict=True):
        with about(name):
            parts.append(_file(path, spec))
    return Table.joined(parts, names)


def _read_parquet(path: Path) -> pa.Table:
    import pyarrow.parquet as pq

    return pq.read_table(path, partitioning=None)


def _read_arrow(path: Path) -> pa.Table:
    with pa.memory_map(str(path)) as file:
        is_file = file.read_at(6, 0) == b"ARROW1"
        return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(file).read_all()


# The name and the reader of each format, by suffix. Any other file is read as text.
_FORMATS = {
    **dict.fromkeys((".parquet", ".pq"), ("Parquet", _read_parquet)),
    **dict.fromkeys((".arrow", ".feather", ".ipc", ".arrows"), ("Arrow", _read_arrow)),
}


def _file(path: Path, spec: ColumnSpec) -> Table:
    with _readable():
        if path.suffix.lower() in _FORMATS:
            kind, read = _FORMATS[path.suffix.lower()]
            return _typed(read(path), spec, kind)
        layout = detect_layout(read_head(path), spec)
        kind = f"text separated by {_SEPARATORS[layout.separator]}, from line {layout.skip + 1}"
        return _table(read_body(path, layout), layout, "line", kind)


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError("this is not UTF-8 text; save it as UTF-8 CSV or as Parquet") from error
    except (OSError, pa.ArrowException, csv.Error) as error:
        raise InputError(f"cannot be read: {error}") from error


def _typed(table: pa.Table, spec: ColumnSpec, kind: str) -> Table:
    """Read an Arrow table. Ids and times go through text, to match a CSV of the same table."""
    layout = spec.among(table.column_names)
    columns = {place: table.column(place) for place in layout.features}
    for role, place in layout.positions.items():
        column = table.column(place)
        with about(f"the {role} column"), _readable():
            if pa.types.is_timestamp(column.type):
                column = column.cast(pa.timestamp("us"), safe=False)
            columns[place] = column.cast(pa.string()).fill_null("")
    return _table(columns, layout, "row", kind)


def _table(columns: dict[int, pa.ChunkedArray], layout: Layout, unit: str, kind: str) -> Table:
    values = {role: as_labels(columns.pop(place)) for role, place in layout.positions.items()}
    features = [columns.pop(place) for place in layout.features]
    features = [as_labels(each) if pa.types.is_string(each.type) else each for each in features]
    empty = {role: pc.equal(column, "").to_numpy() for role, column in values.items()}
    blank = np.logical_and.reduce(list(empty.values()))
    for column in (*features, *columns.values()) if blank.any() else ():
        text = pa.types.is_string(column.type)
        blank &= (pc.equal(as_labels(column), "") if text else column.is_null()).fill_null(True)
    if blank.all():
        raise InputError("there are no rows below the header")
    places = np.flatnonzero(~blank) + layout.skip + 1
    for role, missing in empty.items():
        if (missing := missing[~blank]).any():
            raise InputError(f"{unit} {places[missing.argmax()]}: the {role} column is empty")

    def kept(column: pa.ChunkedArray) -> Column:
        return Column(column.filter(~blank) if blank.any() else column, places, unit)

    numbers = [
        kept(column).numbers(layout.title(place))
        for place, column in zip(layout.features, features, strict=True)
    ]
    if len(numbers) != 1:  # a lone block, such as embeddings, is not copied
        numbers = [np.hstack([np.empty((len(places), 0), "f"), *numbers])]
    by_role = {role: kept(column) for role, column in values.items()}
    return Table(by_role, numbers[0], layout, f"{kind}; {layout.description}")
