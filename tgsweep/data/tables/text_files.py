"""Reading a delimited text file into columns of strings."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tgsweep.data.tables.column_roles import ColumnSpec
from tgsweep.data.tables.compressed import File
from tgsweep.data.tables.layout import HEAD_ROWS, Body, Layout, OpenTable
from tgsweep.data.tables.text_layout import SEPARATORS, detect_layout
from tgsweep.errors import InputError

_HEAD_CHARACTERS = 2**22
_IN_WORDS = {**SEPARATORS, "": "white space", " ": "spaces", "::": "double colons"}
_OPEN_QUOTE = "a quote is opened and takes in the rows below it; close it or remove it"


def open_text(file: File, spec: ColumnSpec, separator: str | None = None) -> OpenTable:
    with file.text() as text:
        lines = text.read(_HEAD_CHARACTERS).split("\n", HEAD_ROWS)
        if len(lines) > HEAD_ROWS or text.read(1):
            lines.pop()  # the rest
    if not lines:
        file.count_lines()  # the limit on unpacking is the likelier cause
        raise InputError("its first line is too long for a row of a table")
    if re.match(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:', "".join(lines[:3])):
        raise InputError("this looks like JSON; give the file the suffix .json")
    layout, rows = detect_layout(lines, spec, separator)
    return OpenTable(
        layout,
        lambda place: [row[place] for row in rows if row[place]],
        partial(_read, file),
        f"text separated by {_IN_WORDS[layout.separator or '']}, from line {layout.skip + 1}",
        "line",
    )


def _read(file: File, layout: Layout, places: Sequence[int]) -> Body:
    """Read these columns. Every line from `skip` on is a row, even a blank one, or part of a
    quoted value that does not look like rows."""
    total = file.count_lines()
    lines = np.arange(layout.skip, total) + 1
    if layout.separator is None or len(layout.separator) > 1:
        return _split_lines(file, layout, places)
    # Tab-separated files often have stray quotes in ids. Elsewhere, one could guard a separator.
    quoted = '"%"' if layout.separator == "\t" else '"%'
    for quotes in (True, False):  # a quote may also be a character like any other
        with suppress(InputError, pa.ArrowInvalid):
            columns = _parse(file, layout, places, quotes=quotes)
            found = dict(zip(places, columns, strict=True))
            ids = (found[at] for at in layout.positions.values() or places[:3] if not quotes)
            if len(columns[0]) == len(lines) and not any(_any_like(each, quoted) for each in ids):
                return found, lines
    if layout.separator == "\t":  # some lines may have spaces instead
        with suppress(InputError, pa.ArrowInvalid):
            return _split_lines(file, layout._replace(separator=None), places)
    columns = _parse(file, layout, range(layout.width), quotes=True, line_breaks=True)
    return {place: columns[place] for place in places}, _first_lines(columns, layout, total)


def _any_like(column: pa.ChunkedArray, pattern: str) -> bool:
    return pc.any(pc.match_like(column, pattern)).as_py()


def _first_lines(columns: list[pa.ChunkedArray], layout: Layout, total: int) -> np.ndarray:
    """The line on which each row starts. Refuse a quoted value that has taken in other rows."""
    breaks = [pc.count_substring(column, "\n").to_numpy() for column in columns]
    taken = 1 + np.sum(breaks, 0)
    lines = layout.skip + 1 + np.cumsum(taken) - taken
    mark, row_start = re.escape(layout.separator or ""), r"\n"
    if (time := layout.positions.get("time")) is not None and len(lines):
        runs = re.sub(r"\d+|[^\W\d]+", _kind_of_run, re.escape(columns[time][0].as_py()))
        row_start += rf'([^\n{mark}]*{mark}){{{time}}}"?{runs}'
    for column, count in zip(columns, breaks, strict=True):
        if count.any():
            marks = pc.count_substring(column, layout.separator).to_numpy()
            starts = pc.count_substring_regex(column, row_start).to_numpy()
            rows = (starts > 0) & (2 * starts >= count) & (marks >= starts * (layout.width - 1))
            if rows.any():
                raise InputError(f"line {lines[rows.argmax()]}: {_OPEN_QUOTE}")
    if len(lines) and columns[-1][-1].as_py().endswith("\n") and layout.skip + taken.sum() > total:
        raise InputError(f"line {lines[-1]}: {_OPEN_QUOTE}")
    return lines


def _kind_of_run(run: re.Match[str]) -> str:
    return r"\d+" if run[0].isdigit() else r"\pL+"


def _split_lines(file: File, layout: Layout, places: Sequence[int]) -> Body:
    """Read a file whose separator is not one character, which Arrow's reader needs."""
    (whole,) = _parse(file, layout._replace(separator="\x1f", width=1), [0], quotes=False)
    text, separator = pc.utf8_trim_whitespace(whole), layout.separator
    del whole
    fields = pc.split_pattern(text, separator) if separator else pc.utf8_split_whitespace(text)
    if pc.any(blank := pc.equal(text, "")).as_py():
        fields = pc.if_else(blank, pa.scalar([""] * layout.width), fields)
    counts = pc.list_value_length(fields).to_numpy()
    lines = np.arange(len(counts)) + layout.skip + 1
    for row in np.flatnonzero(counts != layout.width)[:1]:
        raise _ragged(int(lines[row]), counts[row], layout.width)
    return {place: pc.list_element(fields, place) for place in places}, lines


def _parse(
    file: File, layout: Layout, places: Sequence[int], quotes: bool, line_breaks: bool = False
) -> list[pa.ChunkedArray]:
    names = [str(place) for place in range(layout.width)]
    problems: list[InputError] = []
    blank: list[int] = []  # rows that Arrow leaves out

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f" \t{layout.separator}"):
            blank.append(row.number)
            return "skip"
        unclosed = InputError(f"line {row.number}: {_OPEN_QUOTE}")
        ragged = _ragged(row.number, row.actual_columns, layout.width)
        problems.append(unclosed if "\n" in row.text else ragged)
        return "error"

    try:
        with file.open() as content:
            table = pyarrow.csv.read_csv(
                content,
                pyarrow.csv.ReadOptions(
                    skip_rows=layout.skip, column_names=names, use_threads=False, block_size=2**24
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.separator,
                    quote_char='"' if quotes else False,
                    newlines_in_values=line_breaks,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_ragged,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=list(map(str, places)),
                ),
            )
    except pa.ArrowInvalid as error:
        if problems:
            raise problems[0] from error
        raise
    if blank:
        gaps = np.array(blank) - layout.skip - 1 - np.arange(len(blank))
        source = np.insert(np.arange(table.num_rows), gaps, -1)
        table = table.take(pa.array(source, mask=source < 0))
    return [column.fill_null("") for column in table.columns]


def _ragged(line: int, fields: int, width: int) -> InputError:
    return InputError(f"line {line}: {fields} fields where {width} are expected")
