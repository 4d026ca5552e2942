"""Opening tables whose columns have types: Parquet, Arrow and those in memory."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tgsweep.data.tables.columns import as_text
from tgsweep.data.tables.compressed import File, require_within_limit
from tgsweep.data.tables.layout import HEAD_ROWS, Body, Layout, OpenTable

_SMALL = 50 * 10**6  # bytes of a Parquet file; reading a larger one as dictionaries is slow


def open_typed(table: pa.Table, kind: str) -> OpenTable:
    def head(place: int) -> list[str]:
        with suppress(pa.ArrowException):
            return list(filter(None, as_text(table.column(place)[:HEAD_ROWS]).to_pylist()))
        return []

    def read(_: Layout, places: Sequence[int]) -> Body:
        return {place: table.column(place) for place in places}, np.arange(table.num_rows) + 1

    return OpenTable(Layout(table.num_columns, table.column_names), head, read, kind)


def open_parquet(file: File) -> OpenTable:
    import pyarrow.parquet as pq

    with file.seekable() as content:
        about = pq.read_metadata(content)
        groups = [about.row_group(at) for at in range(about.num_row_groups)]
        chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
        sizes = (max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in chunks)
        require_within_limit(sum(sizes), file.stored)
        # As dictionaries, a long string that is repeated can be measured before it is expanded.
        text = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}
        parquet = pq.ParquetFile(content, read_dictionary=list(text) * (file.stored < _SMALL))
        tables = map(parquet.read_row_group, range(len(groups)))
        return open_typed(_expanded(file, tables, parquet.schema_arrow), "Parquet")


def open_arrow(file: File) -> OpenTable:
    with file.seekable() as content:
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
        require_within_limit(size, file.stored)
        kept.append(part)
    table = pa.concat_tables(kept)
    columns = [
        column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        for column in table.columns
    ]
    return pa.Table.from_arrays(columns, table.column_names)
