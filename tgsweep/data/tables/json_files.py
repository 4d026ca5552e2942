"""Opening JSON and JSON lines as a table, with a column for each key."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from tgsweep.data.tables.columns import LIST_SEPARATOR, shown
from tgsweep.data.tables.compressed import File
from tgsweep.data.tables.layout import HEAD_ROWS, Body, Layout, OpenTable
from tgsweep.errors import InputError

_LISTS_OF_EVENTS = ("links", "edges", "events", "data")  # keys of a JSON object

Record = tuple[int, dict[str, Any]]  # with its line or its place, from 1


def open_json(file: File) -> OpenTable:
    """Open JSON lines, or one JSON document. A nested key is a column such as `user.id`."""
    file.count_lines()  # for the limit on unpacking
    with file.text() as text:
        first, second = [*islice(filter(str.strip, text), 2), "", ""][:2]
    by_line = file.suffix != ".json" or bool(second and re.match(r"\s*(\{.*\}|\[.*\])\s*$", first))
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
    if all(map(str.isdigit, document)):  # row numbers
        return list(document.values())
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
    flat: dict[str, Any] = {}
    for key, value in _keyed(record):
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def _json_text(value: Any) -> str:
    return LIST_SEPARATOR.join(map(str, value)) if isinstance(value, list) else str(value)


def _json_column(values: list[Any]) -> pa.ChunkedArray:
    try:
        column = pa.array(values)
    except pa.ArrowException:  # values of several kinds
        column = pa.array([None if each is None else _json_text(each) for each in values])
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
