"""Opening a sheet of an Excel workbook as a table."""

import csv
import io
import re
import zipfile
from functools import partial, reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from tgsweep.data.tables.column_roles import ColumnSpec
from tgsweep.data.tables.columns import all_shown, shown
from tgsweep.data.tables.compressed import File, choose_part, require_within_limit
from tgsweep.data.tables.layout import OpenTable
from tgsweep.data.tables.text_files import open_text
from tgsweep.errors import InputError

_EXCEL_DAY_ZERO = "1899-12-31 "  # the date that a time of day gets
_ROW = re.compile(rb'row r="(\d{1,9})"')
_BEYOND_COLUMN_Z = re.compile(rb' r="([A-Z]{2,3})\d')
_BYTES_PER_CELL = 32


def open_workbook(file: File, path: Path, sheet: str | None, spec: ColumnSpec) -> OpenTable:
    """Open the given sheet, the only one with data, or the only one with the wanted header."""
    import fastexcel

    with file.seekable() as content:
        data = content.read()
    if zipfile.is_zipfile(io.BytesIO(data)):
        _measure(file, zipfile.ZipFile(io.BytesIO(data)))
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
        layout = layout.cautioned(f"Other sheets are not read: {all_shown(list(tables))}")
    return table._replace(layout=layout, kind=kind, unit="row")


def _measure(file: File, parts: zipfile.ZipFile) -> None:
    """Measure the unpacked parts, and the grid that the reader fills up to the furthest cell."""
    require_within_limit(sum(part.file_size for part in parts.infolist()), file.stored)
    for part in parts.infolist():
        rows = columns = 0
        with parts.open(part) as content:  # which fails if the stated size is false
            while block := content.read(2**24):
                rows = max(rows, 0, *map(int, _ROW.findall(block)))
                for letters in set(_BEYOND_COLUMN_Z.findall(block)):
                    columns = max(columns, reduce(lambda n, each: 26 * n + each - 64, letters, 0))
        require_within_limit(rows * columns * _BYTES_PER_CELL, file.stored)


def _as_csv(file: File, cells: pa.Table) -> File:
    """A sheet as text, so that its titles and its header are found as in a text file."""
    require_within_limit(cells.nbytes, file.stored)
    columns = (pc.replace_substring(each, _EXCEL_DAY_ZERO, "") for each in cells.columns)
    lines = (pc.replace_substring_regex(each, r"[\r\n]+", " ").to_pylist() for each in columns)
    csv.writer(text := io.StringIO()).writerows(zip(*lines, strict=True))
    content = text.getvalue().encode()
    return File(partial(io.BytesIO, content), ".csv", len(content))
