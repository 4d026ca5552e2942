"""From a user's table, in any format, to the columns that play each role."""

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

from tgsweep.data.tables.columns import Column, as_labels
from tgsweep.data.tables.headers import ColumnSpec, Layout
from tgsweep.data.tables.in_memory import InMemory
from tgsweep.data.tables.text_files import read_body, read_head
from tgsweep.errors import InputError, about

_PARQUET, _ARROW = (".parquet", ".pq"), (".arrow", ".feather", ".ipc", ".arrows")
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", None: "white space"}


@dataclass(frozen=True)
class Table:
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


def read_table(origin: Path | InMemory, request: ColumnSpec) -> Table:
    """Only blank rows, and titles and comments above the first row, are passed over."""
    if isinstance(origin, InMemory):
        request = request._replace(usual_features=origin.features)
        return _typed(origin.table, request, f"a {origin.kind}")
    paths = matching(origin)
    return read_files(paths, request) if paths not in ([], [origin]) else _file(origin, request)


def read_files(paths: Sequence[Path], request: ColumnSpec) -> Table:
    """Each has a header, or none, of its own."""
    names = [path.name for path in paths]
    names = names if len(set(names)) == len(names) else list(map(str, paths))
    parts = []
    for path, name in zip(paths, names, strict=True):
        with about(name):
            parts.append(_file(path, request))
    return Table.joined(parts, names)


def _file(path: Path, request: ColumnSpec) -> Table:
    with _readable():
        if path.suffix.lower() in _PARQUET:
            import pyarrow.parquet as pq

            return _typed(pq.read_table(path, partitioning=None), request, "Parquet")
        if path.suffix.lower() in _ARROW:
            with pa.memory_map(str(path)) as file:
                is_file = file.read_at(6, 0) == b"ARROW1"
                table = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(file).read_all()
                return _typed(table, request, "Arrow")
        layout = request.in_text(read_head(path))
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


def _typed(table: pa.Table, request: ColumnSpec, kind: str) -> Table:
    """Ids and times go through text, so that they are what a CSV of the table would give."""
    layout = request.among(table.column_names)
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
    return Table(
        {role: kept(column) for role, column in values.items()},
        numbers[0] if len(numbers) == 1 else np.hstack([np.empty((len(places), 0), "f"), *numbers]),
        layout,
        f"{kind}; {layout.description}",
    )
