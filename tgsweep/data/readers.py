"""From a user's table of events to a stream."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tgsweep.data.dataset import Stream
from tgsweep.data.sources import FileSource
from tgsweep.data.tables import read_columns
from tgsweep.data.times import parse_times
from tgsweep.graph.events import Events


def read_stream(source: FileSource) -> Stream:
    wanted = source.columns.model_dump(exclude={"rel"} if source.columns.rel is None else None)
    columns = read_columns(source.path, wanted)
    time, ticks_per_unit = parse_times(columns["time"], source.time_format)
    if source.bipartite:
        sources, (src,) = _number(columns["src"].values)
        destinations, (dst,) = _number(columns["dst"].values)
        labels, first_destination = np.concatenate([sources, destinations]), len(sources)
    else:
        labels, (src, dst) = _number(columns["src"].values, columns["dst"].values)
        first_destination = 0
    relations, (rel,) = _number(columns["rel"].values) if "rel" in columns else ([""], [None])
    events = Events.from_rows(src, dst + first_destination, time, rel)
    return Stream(events, labels, tuple(relations), first_destination, ticks_per_unit)


def _number(*columns: pa.ChunkedArray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The distinct labels, sorted so that row order plays no part, and each column as ids."""
    labels = pc.unique(pa.chunked_array([part for column in columns for part in column.chunks]))
    labels = labels.sort()
    ids = [pc.index_in(column, labels).to_numpy().astype(np.int64) for column in columns]
    return labels.to_numpy(zero_copy_only=False), ids
