"""Reading a stream, and any fixed negatives, from a user's tables."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tgsweep.data.dataset import Dataset, Ragged, Stream
from tgsweep.data.readers.features import dyglib_arrays, rows_of_array
from tgsweep.data.sources import FileSource
from tgsweep.data.split_files import given_split, has_split_files, split_files
from tgsweep.data.tables.column_roles import ColumnSpec
from tgsweep.data.tables.columns import LIST_SEPARATOR, MISSING, Column, number, shown
from tgsweep.data.tables.reading import SKIP_ADVICE, Table, read_files, read_table
from tgsweep.data.tables.times import Times, parse_times
from tgsweep.errors import InputError, about
from tgsweep.graph.events import Events

_AFTER_ADDRESS = r"""(@[^\s;,<>"']+>?)\s*[;,][\s;,]*"""


def read_events(source: FileSource, facts: bool, array: Path | None = None) -> Table:
    """Read the source's table or split files. With an `array`, each event names its row in it."""
    related = source.columns.rel is not None
    roles = ("src", "rel", "dst", "time") if facts else ("src", "dst", "time", *["rel"] * related)
    wanted = {role: getattr(source.columns, role) for role in roles}
    wanted |= {"feature row": "idx"} if array else {}
    spec = ColumnSpec(wanted, source.bipartite, facts, source.features, (), source.skip_incomplete)
    if has_split_files(source.path):
        return read_files(split_files(source.path), spec)
    return read_table(source.table or source.path, spec)


def read_times(
    source: FileSource, column: Column, facts: bool
) -> tuple[Times, tuple[int, int] | None, list[str]]:
    """Return the times, the split of a folder's files unless another is set, and cautions."""
    try:
        times = parse_times(column, source.time_format, source.first_year)
    except InputError as error:
        missing = any(f": {shown(mark)} is not" in str(error) for mark in MISSING)
        raise InputError(f"{error}{SKIP_ADVICE * missing}") from error
    if not has_split_files(source.path) or (source.split and source.split.by != "given"):
        return times, None, []
    return times, *given_split(column, times.ticks, facts)


def read_stream(source: FileSource, keep_order: bool = False, facts: bool = False) -> Stream:
    """Read a table of events. With `facts`, the columns are as in a knowledge graph's files."""
    array = dyglib_arrays(source.path)[0] if source.features is None else None
    table = read_events(source, facts, array)
    table = table if facts else _one_row_per_recipient(table)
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
    times, split_times, cautions = read_times(source, columns.pop("time"), facts)
    if source.bipartite or declared == "bipartite":
        sources, (src,) = number(columns.pop("src"))
        destinations, (dst,) = number(columns.pop("dst"))
        labels, first_destination = np.concatenate([sources, destinations]), len(sources)
    else:
        labels, (src, dst) = number(columns.pop("src"), columns.pop("dst"))
        first_destination = 0
    pa.default_memory_pool().release_unused()  # or NumPy's arrays come on top of the freed text
    relations, (rel,) = number(columns["rel"]) if "rel" in columns else ([""], [None])
    return Stream(
        Events.from_rows(src, dst + first_destination, times.ticks, rel, features, keep_order),
        labels,
        tuple(relations),
        first_destination,
        times.per_unit,
        split_times=split_times,
        dated=times.dated,
        undirected=bool(source.undirected or declared == "undirected"),
        notes=tuple(notes),
        cautions=(*table.cautions, *cautions),
    )


def _one_row_per_recipient(table: Table) -> Table:
    """Make an event for each destination in a list, or in `ann@a.org; bob@b.org`."""
    column = table.columns["dst"]
    values = column.values
    if column.holds("@") and column.holds(";,"):
        as_python = pc.match_substring_regex(values, r"^\[.*@.*\]$")  # ['a@b', 'c@d']
        values = pc.if_else(as_python, pc.replace_substring_regex(values, "[][']", ""), values)
        values = pc.replace_substring_regex(values, _AFTER_ADDRESS, rf"\1{LIST_SEPARATOR}")
    elif not column.holds(LIST_SEPARATOR):
        return table
    lists = pc.split_pattern(pc.utf8_rtrim(values, LIST_SEPARATOR), LIST_SEPARATOR)
    counts = pc.list_value_length(lists).to_numpy()
    if not (several := counts > 1).any():
        return table
    columns = {role: each.repeated(counts) for role, each in table.columns.items()}
    columns["dst"] = replace(columns["dst"], values=pc.list_flatten(lists))
    caution = (
        f"The dst cell lists several addresses or ids in {several.sum():,} rows, from "
        f"{column.where(several.argmax())}. Each is an event of its own"
    )
    features = table.features.repeat(counts, 0)
    return replace(table, columns=columns, features=features, cautions=(*table.cautions, caution))


def read_negatives(source: FileSource, path: Path, dataset: Dataset) -> Ragged:
    """Read rows of `src, time, negative`. A row serves every event of its source at its time."""
    stream, first = dataset.stream, dataset.stream.first_destination
    spec = ColumnSpec(dict.fromkeys(("src", "time", "negative")), bool(first))
    columns, absent = read_table(path, spec).columns, "is no such node of the dataset"
    ticks, per_unit, _ = parse_times(columns["time"], source.time_format, source.first_year)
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
            f"{shown(stream.labels[asked_src[row]])} at time {time:.15g}"
        )
    offsets = np.r_[0, np.cumsum(stop - start)]
    position = np.arange(offsets[-1]) + np.repeat(start - offsets[:-1], stop - start)
    return Ragged(offsets, negative[position].astype(np.int32))
