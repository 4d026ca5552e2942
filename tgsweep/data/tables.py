"""From a text file to the columns that play each role, with the line of every row."""

import csv
import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tgsweep.errors import InputError, unknown

_HEAD_LINES = 200
_COMMENT = ("#", "%")
# In order of preference, and compared without case, spaces or punctuation.
_USUAL_NAMES = {
    "src": "src source sourceid srcid from fromid fromnodeid sender senderid u head user userid",
    "dst": "dst destination dest target destinationid targetid dstid to toid tonodeid recipient"
    " receiver recipientid receiverid i v tail item itemid",
    "time": "timestamp time ts t datetime unixtime unixts date",
    "negative": "negative candidate",
}

Wanted = Mapping[str, int | str | None]  # role: its position, its name, or None for a usual name


@dataclass(frozen=True)
class TextColumn:
    values: pa.ChunkedArray  # strings, trimmed and never empty
    lines: np.ndarray  # from 1

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"line {self.lines[row]}: {self.values[row].as_py()!r} {problem}")


def read_columns(path: Path, wanted: Wanted) -> dict[str, TextColumn]:
    """Only blank rows, and titles and comments above the first row, are passed over."""
    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding="utf-8-sig") as text:
            head = [line.rstrip("\n") for line in islice(text, _HEAD_LINES)]
        separator = _separator(head)
        skip, width, positions = _layout(head, separator, wanted)
        columns = _parse(path, separator, skip, width)
    except UnicodeDecodeError as error:
        raise InputError("this is not UTF-8 text; save it as UTF-8 CSV") from error
    except (OSError, pa.ArrowInvalid, csv.Error) as error:
        raise InputError(f"cannot be read: {error}") from error

    values = {role: pc.utf8_trim_whitespace(columns[place]) for role, place in positions.items()}
    empty = {role: pc.equal(column, "").to_numpy() for role, column in values.items()}
    kept = ~np.logical_and.reduce(list(empty.values()))
    if not kept.any():
        raise InputError("there are no rows below the header")
    lines = np.flatnonzero(kept) + skip + 1
    for role, missing in empty.items():
        if missing[kept].any():
            raise InputError(f"line {lines[missing[kept].argmax()]}: the {role} column is empty")
    return {role: TextColumn(column.filter(kept), lines) for role, column in values.items()}


def _separator(head: list[str]) -> str | None:
    """None stands for runs of white space."""
    rows = [line for line in head if line.strip() and not line.startswith(_COMMENT)]
    if not rows:
        raise InputError("there are no rows")
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", "|", ","]  # a comma may also be part of a date or a number
    try:
        return sniffer.sniff("\n".join(rows[-20:]), "".join(sniffer.preferred)).delimiter
    except csv.Error:
        return None


def _fields(line: str, separator: str | None) -> list[str]:
    return next(csv.reader([line], delimiter=separator), []) if separator else line.split()


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _find(role: str, column: int | str | None, names: list[str]) -> int | None:
    if isinstance(column, int):
        return column
    if column in names:
        return names.index(str(column))
    plain = [_plain(name) for name in names]
    options = _USUAL_NAMES[role].split() if column is None else [_plain(column)]
    if column is None and {"date", "time"} <= set(plain) and role == "time":
        raise InputError("there is both a date and a time column; name one in `columns: {time: }`")
    found = next((option for option in options if option in plain), None)
    if found is not None and plain.count(found) > 1:
        raise InputError(f"two columns are called {found!r}; give a position in `columns`")
    return None if found is None else plain.index(found)


def _layout(
    head: list[str], separator: str | None, wanted: Wanted
) -> tuple[int, int, dict[str, int]]:
    """The lines before the first row, the number of fields, and each role's position."""
    if not all(isinstance(column, int) for column in wanted.values()):
        for number, line in enumerate(head):
            names = _fields(line.lstrip("#% ") if line.startswith(_COMMENT) else line, separator)
            found = {role: _find(role, column, names) for role, column in wanted.items()}
            positions = {role: place for role, place in found.items() if place is not None}
            if len(positions) == len(wanted):
                while head[number + 1 :] and head[number + 1].startswith(("# ", "% ")):
                    number += 1
                return number + 1, len(names), _checked(positions, len(names))

    rows = [(number, _fields(line, separator)) for number, line in enumerate(head)]
    rows = [
        row for row in rows if "".join(row[1]).strip() and not head[row[0]].startswith(_COMMENT)
    ]
    if not rows:
        raise InputError("there are no rows")
    number, first = rows[0]
    for column in wanted.values():
        if isinstance(column, str) and _find("", column, first) is None:
            raise InputError(unknown("column", column, first))
    positions = {role: place for role, place in wanted.items() if isinstance(place, int)}
    if (
        not positions
        and len(first) == len(wanted)
        and _has_digit(first[list(wanted).index("time")])
    ):
        positions = {role: place for place, role in enumerate(wanted)}
    if len(positions) < len(wanted):
        example = ", ".join(f"{role}: {place}" for place, role in enumerate(wanted))
        raise InputError(
            f"cannot tell which columns are {', '.join(wanted)} from line {number + 1}, "
            f"{head[number][:80]!r}. Give their names or positions, as in `columns: {{{example}}}`"
        )
    positions = _checked(positions, len(first))
    is_header = not _has_digit(first[positions["time"]]) and first[positions["time"]].strip() != ""
    return number + is_header, len(first), positions


def _has_digit(field: str) -> bool:
    return any(map(str.isdigit, field))


def _checked(positions: dict[str, int], width: int) -> dict[str, int]:
    if max(positions.values()) >= width:
        raise InputError(f"`columns` counts from 0, and there are only {width} columns")
    if len(set(positions.values())) < len(positions):
        raise InputError("`columns` gives one column two roles")
    return positions


def _parse(path: Path, separator: str | None, skip: int, width: int) -> list[pa.ChunkedArray]:
    """A row for every line from `skip` on, blank ones too, so that positions give line numbers."""
    names = [str(place) for place in range(width if separator else 1)]
    ragged: list[tuple[int, int]] = []  # line, fields

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(f" \t{separator}"):
            ragged.append((row.number, row.actual_columns))
        return "skip"

    table = pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(skip_rows=skip, column_names=names, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=separator or "\x1f",
            quote_char='"' if separator else False,
            newlines_in_values=bool(separator),
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    columns: list[pa.ChunkedArray] = table.columns
    if not separator:
        text = pc.utf8_trim_whitespace(columns[0])
        fields = pc.if_else(
            pc.equal(text, ""), pa.scalar([""] * width), pc.utf8_split_whitespace(text)
        )
        counts = pc.list_value_length(fields).to_numpy()
        ragged += [(row + skip + 1, counts[row]) for row in np.flatnonzero(counts != width)[:1]]
        columns = [] if ragged else [pc.list_element(fields, place) for place in range(width)]
    if ragged:
        raise InputError(f"line {ragged[0][0]}: {ragged[0][1]} fields where {width} are expected")
    return columns
