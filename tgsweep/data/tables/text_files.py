"""Reading a delimited text file into columns of strings."""

import io
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tgsweep.data.tables.column_roles import Layout
from tgsweep.errors import InputError

_HEAD_LINES = 200


def read_head(path: Path) -> list[str]:
    with io.TextIOWrapper(pa.input_stream(path), encoding="utf-8-sig") as text:
        return [line.rstrip("\n") for line in islice(text, _HEAD_LINES)]


def read_body(path: Path, layout: Layout) -> dict[int, pa.ChunkedArray]:
    """Read the columns in use, by position. Every line from `skip` on gives a row, even a blank
    one, so that row numbers give line numbers."""
    separator, skip, width = layout.separator, layout.skip, layout.width
    used = sorted({*layout.positions.values(), *layout.features, width - 1})
    names = [str(place) for place in range(width if separator else 1)]
    ragged: list[tuple[int, int]] = []  # line, fields
    blank: list[int] = []  # lines that Arrow leaves out

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(f" \t{separator}"):
            ragged.append((row.number, row.actual_columns))
            return "error"
        blank.append(row.number)
        return "skip"

    try:
        table = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(
                skip_rows=skip, column_names=names, use_threads=False, block_size=2**24
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator or "\x1f",
                quote_char='"' if separator else False,
                newlines_in_values=bool(separator),
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=list(map(str, used)) if separator else names,
            ),
        )
    except pa.ArrowInvalid as error:
        if ragged:
            raise _ragged(*ragged[0], width) from error
        raise
    if blank:
        gaps = np.array(blank) - skip - 1 - np.arange(len(blank))
        source = np.insert(np.arange(table.num_rows), gaps, -1)
        table = table.take(pa.array(source, mask=source < 0))
    columns = [column.fill_null("") for column in table.columns]
    if not separator:
        text, no_fields = pc.utf8_trim_whitespace(columns[0]), pa.scalar([""] * width)
        fields = pc.if_else(pc.equal(text, ""), no_fields, pc.utf8_split_whitespace(text))
        counts = pc.list_value_length(fields).to_numpy()
        for row in np.flatnonzero(counts != width)[:1]:
            raise _ragged(int(row) + skip + 1, counts[row], width)
        columns = [pc.list_element(fields, place) for place in used]
    if table.num_rows and columns[-1][-1].as_py().endswith("\n"):  # a quote ran to the end
        raise InputError(f"line {skip + table.num_rows}: a quote is opened and never closed")
    return dict(zip(used, columns, strict=True))


def _ragged(line: int, fields: int, width: int) -> InputError:
    return InputError(f"line {line}: {fields} fields where {width} are expected")
