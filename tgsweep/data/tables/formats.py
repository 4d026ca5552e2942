"""Opening a table in any supported format. Its file's suffix says which."""

import csv
import io
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tgsweep.data.tables.column_roles import ColumnSpec
from tgsweep.data.tables.columns import as_text, listed, shown
from tgsweep.data.tables.compressed import WORKBOOKS, File, choose_part, split_at_archive
from tgsweep.data.tables.layout import HEAD_ROWS, Body, Layout, OpenTable
from tgsweep.data.tables.text_files import count_lines, open_text
from tgsweep.errors import InputError

_EXCEL_DAY_ZERO = "1899-12-31 "  # the date that a time of day gets
_LISTS_OF_EVENTS = ("links", "edges", "events", "data")  # keys of a JSON object

Record = tuple[int, dict[str, Any]]  # with its line or its place, from 1


def open_file(path: Path, spec: ColumnSpec) -> OpenTable:
    path, part = split_at_archive(path)
    file = File.at(path, part)
    if file.suffix in WORKBOOKS:
        return _open_workbook(file, path, part if path.suffix.lower() in WORKBOOKS else None, spec)
    return _OPENERS[file.suffix](file) if file.suffix in _OPENERS else open_text(file, spec)


def open_typed(table: pa.Table, kind: str) -> OpenTable:
    def head(place: int) -> list[str]:
        with suppress(pa.ArrowException):
            return list(filter(None, as_text(table.column(place)[:HEAD_ROWS]).to_pylist()))
        return []

    def read(_: Layout, places: Sequence[int]) -> Body:
        return {place: table.column(place) for place in places}, np.arange(table.num_rows) + 1

    return OpenTable(Layout(table.num_columns, table.column_names), head, read, kind)


def _seekable(file: File) -> Any:
    """The content of a format that is not read from front to back."""
    if isinstance(content := file.open(), pa.OSFile):
        return content
    content.close()
    count_lines(file)  # before any of it is kept
    return pa.BufferReader(b"".join(file.blocks()))


def _open_parquet(file: File) -> OpenTable:
    import pyarrow.parquet as pq

    with _seekable(file) as content:
        about = pq.read_metadata(content)
        groups = [about.row_group(at) for at in range(about.num_row_groups)]
        chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
        sizes = (max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in chunks)
        file.require_within_limit(sum(sizes))
        # As dictionaries, a long string that is repeated can be measured before it is expanded.
        text = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}
        parquet = pq.ParquetFile(content, read_dictionary=list(text))
        tables = map(parquet.read_row_group, range(len(groups)))
        return open_typed(_expanded(file, tables, parquet.schema_arrow), "Parquet")


def _open_arrow(file: File) -> OpenTable:
    with _seekable(file) as content:
        if content.read_at(6, 0) == b"ARROW1":
            reader = pa.ipc.open_file(content)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            content.seek(0)
            batches = reader = pa.ipc.open_stream(content)
        return open_typed(_expanded(file, map(pa.table, batches), reader.schema), "Arrow")


def _expanded(file: File, parts: Iterable[pa.Table], schema: pa.Schema) -> pa.Table:
    """Join a table's parts and decode its dictionaries, within the limit on unpacking."""
    kept, size = [schema.empty_table()], 0
    for part in parts:
        for chunk in (chunk for column in part.columns for chunk in column.chunks):
            size += chunk.nbytes
            with suppress(AttributeError, pa.ArrowNotImplementedError):  # no dictionary of text
                size += pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0
        file.require_within_limit(size)
        kept.append(part)
    table = pa.concat_tables(kept)
    columns = [
        column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        for column in table.columns
    ]
    return pa.Table.from_arrays(columns, table.column_names)


def _open_json(file: File) -> OpenTable:
    """Open JSON lines, or one JSON document. A nested key is a column such as `user.id`."""
    count_lines(file)
    with file.text() as text:
        first, second = [*islice(filter(str.strip, text), 2), "", ""][:2]
    by_line = file.suffix != ".json" or bool(second and first.rstrip().endswith(("}", "]")))
    document = [] if by_line else list(_document_records(file))
    records: Callable[[], Iterable[Record]] = partial(_line_records, file)
    records = records if by_line else document.copy
    head = [record for _, record in islice(records(), HEAD_ROWS)]
    names = list(dict.fromkeys(name for record in head for name in record))
    if not names:
        raise InputError("there are no records")

    def read(_: Layout, places: Sequence[int]) -> Body:
        lines, columns = [], {place: list[Any]() for place in places}
        for line, record in records():
            lines.append(line)
            for place, values in columns.items():
                values.append(record.get(names[place]))
        return {place: _json_column(each) for place, each in columns.items()}, np.array(lines)

    return OpenTable(
        Layout(len(names), names),
        lambda place: [str(each[names[place]]) for each in head if each.get(names[place])],
        read,
        *(("JSON lines", "line") if by_line else ("JSON", "record")),
    )


# Numbers stay as they are written, so that ids and times are the same as in a CSV.
_decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode


def _line_records(file: File) -> Iterator[Record]:
    with file.text() as text:
        for number, line in enumerate(text, 1):
            if line.strip():
                try:
                    yield number, _flat(_decode(line))
                except json.JSONDecodeError as error:
                    raise InputError(f"line {number} is not JSON: {error.msg}") from error


def _document_records(file: File) -> Iterator[Record]:
    with file.text() as text:
        try:
            found = _decode(text.read())
        except json.JSONDecodeError as error:
            raise InputError(f"line {error.lineno} is not JSON: {error.msg}") from error
    if isinstance(found, dict):
        found = _records_in(found)
    return enumerate(map(_flat, found if isinstance(found, list) else []), 1)


def _records_in(document: dict[str, Any]) -> list[Any]:
    """The records of an object that holds a list of them, or that has a key for each column."""
    lists = {key: each for key, each in document.items() if each and isinstance(each, list)}
    tables = [key for key, each in lists.items() if isinstance(each[0], dict | list)]
    if len(keys := [key for key in tables if key in _LISTS_OF_EVENTS] or tables) == 1:
        rows, names = lists[keys[0]], lists.get("columns")
        if names and isinstance(rows[0], list):
            return [dict(zip(map(str, names), row, strict=False)) for row in rows]
        if len(document) < 3 or keys[0] in _LISTS_OF_EVENTS:
            return rows
    if not all(isinstance(each, dict | list) for each in document.values()):
        return [document]
    records: dict[str, dict[str, Any]] = {}
    for name, column in document.items():
        for row, value in _keyed(column):
            records.setdefault(row, {})[name] = value
    return list(records.values())


def _keyed(values: Any) -> Iterable[tuple[str, Any]]:
    if isinstance(values, dict):
        return values.items()
    return ((str(at), each) for at, each in enumerate(values if isinstance(values, list) else []))


def _flat(record: Any, prefix: str = "") -> dict[str, Any]:
    if not isinstance(record, dict | list):
        raise InputError(f"expected a JSON object for each event, not {shown(str(record))}")
    flat = {}
    for key, value in _keyed(record):
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def _json_column(values: list[Any]) -> pa.ChunkedArray:
    try:
        column = pa.array(values)
    except pa.ArrowException:  # values of several kinds
        texts = ("; ".join(map(str, each)) if isinstance(each, list) else each for each in values)
        column = pa.array([None if each is None else str(each) for each in texts])
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def _open_workbook(file: File, path: Path, sheet: str | None, spec: ColumnSpec) -> OpenTable:
    """Open the given sheet, the only one with data, or the only one with the wanted header."""
    import fastexcel

    with _seekable(file) as content:
        data = content.read()
    if zipfile.is_zipfile(io.BytesIO(data)):
        File(partial(io.BytesIO, data), ".zip", file.stored).require_members_within_limit()
    tables = {}
    try:
        book = fastexcel.read_excel(data)
        if sheet and sheet not in book.sheet_names:
            raise choose_part(path, "sheets", book.sheet_names)
        for name in [sheet] if sheet else book.sheet_names:
            cells = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            if cells.height and cells.width:
                tables[name] = open_text(_as_csv(file, pa.table(cells.to_arrow())), spec, ",")
    except fastexcel.FastExcelError as error:
        raise InputError(f"cannot be read as a workbook: {shown(str(error))}") from error
    named = [name for name in tables if all(spec.candidates(tables[name].layout.names).values())]
    if len(chosen := named or list(tables)) != 1:
        raise choose_part(path, "sheets", chosen)
    table = tables.pop(chosen[0])
    layout, kind = table.layout, f"the sheet {shown(chosen[0])}, from row {table.layout.skip + 1}"
    if tables:
        layout = layout.cautioned(f"Other sheets are not read: {listed(list(tables))}")
    return table._replace(layout=layout, kind=kind, unit="row")


def _as_csv(file: File, cells: pa.Table) -> File:
    """A sheet as text, so that its titles and its header are found as in a text file."""
    file.require_within_limit(cells.nbytes)
    columns = (pc.replace_substring(each, _EXCEL_DAY_ZERO, "") for each in cells.columns)
    lines = (pc.replace_substring_regex(each, r"[\r\n]+", " ").to_pylist() for each in columns)
    csv.writer(text := io.StringIO()).writerows(zip(*lines, strict=True))
    content = text.getvalue().encode()
    return File(partial(io.BytesIO, content), ".csv", len(content))


_OPENERS = {
    **dict.fromkeys((".parquet", ".pq"), _open_parquet),
    **dict.fromkeys((".arrow", ".feather", ".ipc", ".arrows"), _open_arrow),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), _open_json),
}
SUFFIXES = (*_OPENERS, *WORKBOOKS)  # any other file is read as text
