"""Opening a file in any supported format. Its suffix says which."""

from pathlib import Path

from tgsweep.data.tables.column_roles import ColumnSpec
from tgsweep.data.tables.compressed import WORKBOOKS, File, split_at_archive
from tgsweep.data.tables.json_files import open_json
from tgsweep.data.tables.layout import OpenTable
from tgsweep.data.tables.text_files import open_text
from tgsweep.data.tables.typed_files import open_arrow, open_parquet
from tgsweep.data.tables.workbooks import open_workbook

_OPENERS = {
    **dict.fromkeys((".parquet", ".pq"), open_parquet),
    **dict.fromkeys((".arrow", ".feather", ".ipc", ".arrows"), open_arrow),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), open_json),
}
SUFFIXES = (*_OPENERS, *WORKBOOKS)  # any other file is read as text


def open_file(path: Path, spec: ColumnSpec) -> OpenTable:
    path, part = split_at_archive(path)
    file = File.at(path, part)
    if file.suffix in WORKBOOKS:
        return open_workbook(file, path, part if path.suffix.lower() in WORKBOOKS else None, spec)
    return _OPENERS[file.suffix](file) if file.suffix in _OPENERS else open_text(file, spec)
