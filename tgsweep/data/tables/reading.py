"""Reading a table in any supported format into columns by role, and features."""

import csv
import glob
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tgsweep.data.tables.column_roles import ColumnSpec, with_node_roles
from tgsweep.data.tables.column_values import by_values
from tgsweep.data.tables.columns import (
    LIST_SEPARATOR,
    LISTS,
    MISSING,
    NUMBER,
    Column,
    as_labels,
    as_text,
    shown,
)
from tgsweep.data.tables.compressed import split_at_archive
from tgsweep.data.tables.formats import open_file
from tgsweep.data.tables.in_memory import InMemory
from tgsweep.data.tables.layout import HEAD_ROWS, Body, Layout, OpenTable
from tgsweep.data.tables.times import MIDNIGHT
from tgsweep.data.tables.typed_files import open_typed
from tgsweep.errors import InputError, about

SKIP_ADVICE = ". To leave such rows out, set `skip_incomplete: true`"
_COMPARED = 40  # the first columns, among which roles are looked for by value


@dataclass(frozen=True)
class Table:
    """The columns and features that were read from a table, and a description of how."""

    columns: dict[str, Column]  # by role
    features: np.ndarray  # [rows, F] float32
    layout: Layout
    description: str
    cautions: tuple[str, ...]

    @classmethod
    def joined(cls, parts: Sequence[Self], names: Sequence[str]) -> Self:
        first, named = parts[0], list(zip(parts, names, strict=True))
        for part, name in named:
            if part.features.shape[1] != first.features.shape[1]:
                raise InputError(f"{name} and {names[0]} differ in their number of features")
        columns = {
            role: Column.joined([part.columns[role] for part in parts], names)
            for role in first.columns
        }
        features = np.concatenate([part.features for part in parts])
        description = f"{len(parts)} files; {names[0]} is {first.description}"
        cautions = [f"{name}: {caution}" for part, name in named for caution in part.cautions]
        more = [f"There are {len(cautions) - 3:,} more such cautions"] * (len(cautions) > 3)
        return cls(columns, features, first.layout, description, (*cautions[:3], *more))


def matching(path: Path) -> list[Path]:
    """The path itself or, where there is no such file, what it matches as a glob."""
    if path.exists() or split_at_archive(path)[1]:
        return [path]
    folder = next(each for each in path.absolute().parents if each.exists())  # which may hold a [
    found = glob.glob(str(path.absolute().relative_to(folder)), root_dir=folder, recursive=True)
    return sorted(folder / each for each in found if (folder / each).is_file())


def read_table(origin: Path | InMemory, spec: ColumnSpec) -> Table:
    """Read a table, file or glob. Skip only blank rows, and titles and comments at the top."""
    if isinstance(origin, InMemory):
        spec = spec._replace(usual_features=origin.features)
        return _read(open_typed(origin.table, f"a {origin.kind}"), spec)
    paths = matching(origin)
    return read_files(paths, spec) if paths not in ([], [origin]) else _file(origin, spec)


def read_files(paths: Sequence[Path], spec: ColumnSpec) -> Table:
    """Read files into one table. Each file has its own header, or none."""
    names = [path.name for path in paths]
    names = names if len(set(names)) == len(names) else list(map(str, paths))
    parts = []
    for path, name in zip(paths, names, strict=True):
        with about(name):
            parts.append(part := _file(path, spec))
        if not part.layout.names:
            spec = spec._replace(usual_order=part.layout)
    return Table.joined(parts, names)


@contextmanager
def readable() -> Iterator[None]:
    """Turn the errors of the libraries that read files into short messages."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError("this is not UTF-8 text; save it as UTF-8 CSV or as Parquet") from error
    except RecursionError as error:
        raise InputError("cannot be read: its values are nested too deeply") from error
    except (OSError, EOFError, pa.ArrowException, csv.Error, zipfile.error, zlib.error) as error:
        raise InputError(f"cannot be read: {str(error)[:200]}") from error


def _file(path: Path, spec: ColumnSpec) -> Table:
    with readable():
        return _read(open_file(path, spec), spec)


def _read(table: OpenTable, spec: ColumnSpec) -> Table:
    layout, body = table.layout, None
    if layout.declared == "bipartite":
        spec = spec._replace(bipartite=True, usual_features=layout.features)
    if "node" in spec.wanted:
        layout = with_node_roles(layout)
    else:
        options = spec.options(layout, table.head)
        if all(len(places) == 1 for places in options.values()):
            layout = layout._replace(positions={role: at[0] for role, at in options.items()})
        else:
            body = table.read(layout, range(min(layout.width, _COMPARED)))
            layout = by_values(spec, layout, options, table.head, body[0])
        layout = spec.checked(layout, table.head)
    if body is None or not body[0].keys() >= set(layout.used):
        # The last column tells a blank row from one that has only a total or a note.
        body = table.read(layout, sorted({*layout.used, layout.width - 1}))
    return _table(body, layout, spec, table)


def _table(body: Body, layout: Layout, spec: ColumnSpec, table: OpenTable) -> Table:
    """Leave out blank rows. Ids and times go through text, to match a CSV of the same table."""
    columns, places = body
    values = {}
    for role, place in layout.positions.items():
        with about(f"the {role} column"), readable():
            if role == "dst" and isinstance(columns[place].type, LISTS):
                names = columns[place].cast(pa.list_(pa.string()))
                columns[place] = pc.binary_join(names, LIST_SEPARATOR)
            values[role] = as_labels(as_text(columns.pop(place)))
    features = [columns.pop(place) for place in layout.features]
    features = [as_labels(each) if pa.types.is_string(each.type) else each for each in features]
    empty = {role: pc.equal(column, "").to_numpy() for role, column in values.items()}
    blank = np.logical_and.reduce(list(empty.values()))
    for column in (*features, *columns.values()) if blank.any() else ():
        text = pa.types.is_string(column.type)
        blank &= (pc.equal(as_labels(column), "") if text else column.is_null()).fill_null(True)
    if blank.all():
        raise InputError("there are no rows below the header")

    left_out, cautions = blank, layout.cautions
    for role, column in values.items():
        missing = (empty[role] | _marked_missing(column, role, spec)) & ~left_out
        if missing.any():
            value, where = column[missing.argmax()].as_py(), places[missing.argmax()]
            if not spec.skip_incomplete:
                problem = f"has {shown(value)}, a missing value" if value else "is empty"
                advice = SKIP_ADVICE * (spec.skip_incomplete is not None)
                raise InputError(f"{table.unit} {where}: the {role} column {problem}{advice}")
            left_out = left_out | missing
            count = f"{missing.sum():,}, from {table.unit} {where}"
            cautions += (f"Rows without a {role} are left out: {count}",)
    if left_out.all():
        raise InputError("no row is complete")
    if parts := [as_labels(as_text(columns.pop(place))) for place in layout.time_of_day]:
        days = pc.replace_substring_regex(values["time"], MIDNIGHT, "")
        values["time"] = as_labels(pc.binary_join_element_wise(days, *parts, " "))
    places = places[~left_out] if left_out.any() else places

    def kept(column: pa.ChunkedArray) -> Column:
        return Column(column.filter(~left_out) if left_out.any() else column, places, table.unit)

    numbers = [
        kept(column).numbers(layout.title(place))
        for place, column in zip(layout.features, features, strict=True)
    ]
    if len(numbers) != 1:  # a lone block, such as embeddings, is not copied
        numbers = [np.hstack([np.empty((len(places), 0), "f"), *numbers])]
    by_role = {role: kept(column) for role, column in values.items()}
    return Table(by_role, numbers[0], layout, f"{table.kind}; {layout.description}", cautions)


def _marked_missing(column: pa.ChunkedArray, role: str, spec: ColumnSpec) -> np.ndarray | bool:
    """Find NA, null and the like among times, and among ids that are otherwise all numbers. Among
    names they are names: NA is Namibia."""
    marks = pa.array(MISSING)

    def numbers_or_marks(values: pa.ChunkedArray) -> bool:
        numeric = pc.match_substring_regex(values, NUMBER)
        return pc.any(numeric).as_py() and pc.all(pc.or_(numeric, pc.is_in(values, marks))).as_py()

    if role == "time" and spec.skip_incomplete:  # otherwise parsing reports them
        return pc.is_in(column, marks).to_numpy()
    if role not in ("src", "dst") or not numbers_or_marks(column[:HEAD_ROWS]):
        return False
    other = pc.invert(pc.ascii_is_decimal(column))
    if not pc.any(pc.is_in(column.filter(other), marks[1:])).as_py():
        return False
    return numbers_or_marks(column) and pc.is_in(column, marks).to_numpy()
