"""Reading a folder with a knowledge graph's train, valid and test facts, as ids or as names."""

from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from tgsweep.data.dataset import Stream
from tgsweep.data.readers.events import read_events, read_times
from tgsweep.data.sources import FileSource
from tgsweep.data.split_files import only_file
from tgsweep.data.tables.column_roles import ColumnSpec
from tgsweep.data.tables.columns import Column, number
from tgsweep.data.tables.reading import read_files
from tgsweep.graph.events import Events


def read_knowledge_graph(source: FileSource) -> Stream:
    table = read_events(source, facts=True)
    columns = table.columns
    times, split_times, cautions = read_times(source, columns["time"], facts=True)
    labels, (src, dst) = _named(source.path, "entity2id", columns["src"], columns["dst"])
    relations, (rel,) = _named(source.path, "relation2id", columns["rel"])
    return Stream(
        Events.from_rows(src, dst, times.ticks, rel, table.features),
        labels,
        tuple(relations),
        ticks_per_unit=times.per_unit,
        split_times=split_times,
        dated=times.dated,
        notes=(f"a knowledge graph with its own split, in {table.description}",),
        cautions=(*table.cautions, *cautions),
    )


def _named(folder: Path, stem: str, *columns: Column) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the labels, and the columns as ids. A dictionary file adds labels that no fact has."""
    if (path := only_file(folder, (stem,))) is None:
        return number(*columns)
    entries = read_files([path], ColumnSpec({"name": 0, "id": 1})).columns
    for entry in entries.values():
        if (repeat := entry.first_repeat()) is not None:
            raise entry.error(repeat, "is listed twice")
    # Facts give ids or names, whichever the dictionary has more of. Ids win a tie.
    matches = (
        [pc.index_in(column.values, entries[key].values) for column in columns]
        for key in ("id", "name")
    )
    places = min(matches, key=lambda found: sum(each.null_count for each in found))
    for column, place in zip(columns, places, strict=True):
        if place.null_count:
            raise column.error(place.is_null().to_numpy().argmax(), f"is not in {path.name}")
    labels, (ids,) = number(entries["name"])
    return labels, [ids[place.to_numpy()] for place in places]
