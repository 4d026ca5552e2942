"""Appending newer events, and any new nodes, to a dataset."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tgsweep.data.dataset import Stream
from tgsweep.data.sources import DatasetConfig
from tgsweep.data.splits import deduplicated
from tgsweep.data.tables.columns import find_labels
from tgsweep.data.tables.times import Clock, Times, ticks_in
from tgsweep.errors import InputError, unknown
from tgsweep.graph.events import Events


class AppendedEvents(NamedTuple):
    """A stream with newer events appended, and its updated clock."""

    stream: Stream
    clock: Clock
    moved: np.ndarray  # [N]: the id that each earlier node now has


def in_ticks_of(clock: Clock, times: Times) -> np.ndarray:
    """Convert times after the clock's last into its ticks, rounding up to the next tick."""
    if times.dated != clock.dated:
        kinds = ("numbers", "dates")
        raise InputError(f"the dataset's times are {kinds[clock.dated]}, not {kinds[times.dated]}")
    finest = max(times.per_unit, clock.ticks_per_unit)
    if np.abs(times.ticks).max() >= 2**62 // (finest // times.per_unit):
        raise InputError("a time is too large for this dataset")
    ticks = -(-times.ticks * (finest // times.per_unit) // (finest // clock.ticks_per_unit))
    if ticks.min() <= clock.last:
        first, last = clock.format(ticks.min()), clock.format(clock.last)
        raise InputError(f"{first} is not after the last event so far, at {last}")
    return ticks


def to_model_time(ticks: np.ndarray, clock: Clock, config: DatasetConfig) -> np.ndarray:
    if config.flatten:
        raise InputError("the dataset's times are flattened, so no later time has a place in it")
    if config.discretise is None:
        return ticks
    return -((clock.first - ticks) // ticks_in(config.discretise, clock.ticks_per_unit))


def append_events(
    stream: Stream, clock: Clock, config: DatasetConfig, newer: Stream
) -> AppendedEvents:
    """Append the `newer` events. If they bring new nodes, the caller must add node features."""
    events, width = newer.events, stream.events.features.shape[1]
    if (given := events.features.shape[1]) != width:
        raise InputError(f"it has {given} edge features, and the dataset {width}")
    ticks = in_ticks_of(clock, Times(events.time, newer.ticks_per_unit, newer.dated))
    relations = stream.relation_labels[: len(stream.relation_labels) // (1 + stream.has_inverses)]
    for name in sorted(set(newer.relation_labels) - set(relations)):
        raise InputError(unknown("relation", name, relations[:20]))
    rel = np.array([relations.index(name) for name in newer.relation_labels])[events.rel]

    labels: list[np.ndarray] = []
    moved, placed = [], []
    for known, named in zip(stream.sides, newer.sides, strict=True):
        offset, listed = sum(map(len, labels)), pa.array(named, pa.string())
        fresh = named[find_labels(listed, pa.array(known, pa.string())).is_null().to_numpy(False)]
        labels.append(np.concatenate([known, fresh]))
        moved.append(offset + np.arange(len(known)))
        placed.append(offset + find_labels(listed, pa.array(labels[-1], pa.string())).to_numpy())
    old, new = np.concatenate(moved), np.concatenate(placed)
    time = to_model_time(ticks, clock, config)
    added = replace(
        stream,
        events=Events.from_rows(new[events.src], new[events.dst], time, rel, events.features),
        labels=np.concatenate(labels),
        relation_labels=relations,
        first_destination=len(labels[0]) * bool(stream.first_destination),
    )
    if stream.has_inverses:
        added = added.with_inverses()
    elif stream.undirected:
        added = added.in_both_directions()
    earlier = replace(stream.events, src=old[stream.events.src], dst=old[stream.events.dst])
    # Simultaneous events are ordered by a hash that counts the timestamps before theirs.
    firsts = np.unique(earlier.time[earlier.time < time.min()], return_index=True)[1]
    later = earlier.select(firsts).joined(added.events).select(slice(len(firsts), None))
    whole = replace(added, events=earlier.joined(later, keep_order=True))
    if config.deduplicate:
        whole = replace(whole, events=deduplicated(whole))
    return AppendedEvents(whole, clock._replace(last=int(ticks.max())), old)
