"""Reading a stream, and any fixed negatives, from a user's tables."""

from pathlib import Path

import numpy as np

from tgsweep.data.dataset import Dataset, Ragged, Stream
from tgsweep.data.readers.features import dyglib_arrays, rows_of_array
from tgsweep.data.sources import FileSource
from tgsweep.data.tables.column_roles import ColumnSpec
from tgsweep.data.tables.columns import number
from tgsweep.data.tables.reading import read_table
from tgsweep.data.tables.times import parse_times
from tgsweep.errors import InputError, about
from tgsweep.graph.events import Events


def read_stream(source: FileSource, keep_order: bool = False, facts: bool = False) -> Stream:
    """Read a table of events. With `facts`, the columns are as in a knowledge graph's files."""
    related = facts or source.columns.rel is not None
    roles = ("src", "rel", "dst", "time") if facts else ("src", "dst", "time", *["rel"] * related)
    wanted = {role: getattr(source.columns, role) for role in roles}
    array = dyglib_arrays(source.path)[0] if source.features is None else None
    wanted |= {"feature row": "idx"} if array else {}
    spec = ColumnSpec(wanted, source.bipartite, facts, source.features)
    table = read_table(source.table or source.path, spec)
    columns, features, notes = table.columns, table.features, [table.description]
    declared = table.layout.declared
    if declared and (source.bipartite or source.undirected or getattr(source, declared) is False):
        declared = None
    notes += [f"{declared}, as its format says"] * bool(declared)
    if array:
        with about(array.name):
            features = rows_of_array(array, columns["feature row"].values)
        notes.append(f"{features.shape[1]} edge features from {array.name}")
    # Each column is dropped once it is parsed, as a large file's text outweighs its numbers.
    time, ticks_per_unit, dated = parse_times(columns.pop("time"), source.time_format)
    if source.bipartite or declared == "bipartite":
        sources, (src,) = number(columns.pop("src"))
        destinations, (dst,) = number(columns.pop("dst"))
        labels, first_destination = np.concatenate([sources, destinations]), len(sources)
    else:
        labels, (src, dst) = number(columns.pop("src"), columns.pop("dst"))
        first_destination = 0
    relations, (rel,) = number(columns["rel"]) if related else ([""], [None])
    return Stream(
        Events.from_rows(src, dst + first_destination, time, rel, features, keep_order),
        labels,
        tuple(relations),
        first_destination,
        ticks_per_unit,
        dated=dated,
        undirected=bool(source.undirected or declared == "undirected"),
        notes=tuple(notes),
    )


def read_negatives(source: FileSource, path: Path, dataset: Dataset) -> Ragged:
    """Read rows of `src, time, negative`. A row serves every event of its source at its time."""
    stream, first = dataset.stream, dataset.stream.first_destination
    spec = ColumnSpec(dict.fromkeys(("src", "time", "negative")), bool(first))
    columns, absent = read_table(path, spec).columns, "is no such node of the dataset"
    ticks, per_unit, _ = parse_times(columns["time"], source.time_format)
    finest = max(per_unit, stream.ticks_per_unit)
    src = columns["src"].ids_among(stream.labels[: first or None], absent)
    negative = columns["negative"].ids_among(stream.labels[first:], absent) + first

    rows = slice(dataset.span("val").start, None)
    asked_src, asked_time = stream.events.src[rows], stream.events.time[rows]
    times = np.r_[ticks * (finest // per_unit), asked_time * (finest // stream.ticks_per_unit)]
    moment = np.unique(times, return_inverse=True)[1]
    nodes = len(stream.labels)
    key = np.unique(moment * nodes + np.r_[src, asked_src], return_inverse=True)[1]
    listed, negative = np.divmod(np.unique(key[: len(src)] * nodes + negative), nodes)
    start, stop = (np.searchsorted(listed, key[len(src) :], side) for side in ("left", "right"))
    if (missing := start == stop).any():
        row = missing.argmax()
        time = asked_time[row] / stream.ticks_per_unit
        raise InputError(
            f"no negatives for {missing.sum():,} validation and test events, the first from "
            f"{stream.labels[asked_src[row]]!r} at time {time:.15g}"
        )
    offsets = np.r_[0, np.cumsum(stop - start)]
    position = np.arange(offsets[-1]) + np.repeat(start - offsets[:-1], stop - start)
    return Ragged(offsets, negative[position].astype(np.int32))
