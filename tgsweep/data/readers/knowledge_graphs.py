"""Reading a folder with a knowledge graph's train, valid and test facts, as ids or as names."""

from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from tgsweep.data.dataset import Stream
from tgsweep.data.sources import SPLIT_FILES, FileSource, files_named
from tgsweep.data.tables.column_roles import ColumnSpec
from tgsweep.data.tables.columns import Column, number
from tgsweep.data.tables.reading import read_files
from tgsweep.data.tables.times import parse_times
from tgsweep.errors import InputError
from tgsweep.graph.events import Events


def read_knowledge_graph(source: FileSource) -> Stream:
    files = [_only(source.path, names) for names in SPLIT_FILES]
    if None in files:
        names = SPLIT_FILES[files.index(None)]
        raise InputError(f"there is a train file, but no {names[0]}.txt")
    paths = [file for file in files if file]
    wanted = {role: getattr(source.columns, role) for role in ("src", "rel", "dst", "time")}
    table = read_files(paths, ColumnSpec(wanted, facts=True, features=source.features))
    columns = table.columns
    stops = [stop for _, stop in columns["time"].files]
    time, ticks_per_unit, dated = parse_times(columns["time"], source.time_format)
    for earlier, stop in zip(paths, stops[:2], strict=False):
        if time[stop:].min() <= time[:stop].max():
            raise columns["time"].error(
                stop + int(time[stop:].argmin()),
                f"is not after all times in {earlier.name}. Forecasting needs a split by time, "
                "and facts in the order subject, relation, object, time (or set `columns`)",
            )
    labels, (src, dst) = _named(source.path, "entity2id", columns["src"], columns["dst"])
    relations, (rel,) = _named(source.path, "relation2id", columns["rel"])
    return Stream(
        Events.from_rows(src, dst, time, rel, table.features),
        labels,
        tuple(relations),
        ticks_per_unit=ticks_per_unit,
        split_times=(int(time[stops[0] :].min()), int(time[stops[1] :].min())),
        dated=dated,
        notes=(f"a knowledge graph with its own split, in {table.description}",),
    )


def _named(folder: Path, stem: str, *columns: Column) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the labels, and the columns as ids. A dictionary file adds labels that no fact has."""
    if (path := _only(folder, (stem,))) is None:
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


def _only(folder: Path, stems: tuple[str, ...]) -> Path | None:
    first, *others = files_named(folder, stems) or [None]  # type: ignore[list-item]
    if first and others:
        raise InputError(f"there are both {first.name} and {others[0].name}; keep one")
    return first
