"""Splitting a stream by time, and the transforms that coarsen its times."""

import random
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate

import numpy as np

from tgsweep.data.dataset import Dataset, Stream
from tgsweep.data.sources import DatasetConfig, SplitRule
from tgsweep.data.tables.times import Clock, ticks_at, ticks_in
from tgsweep.errors import InputError
from tgsweep.graph.events import Events


def split_and_transform(stream: Stream, config: DatasetConfig, keep_order: bool = False) -> Dataset:
    """Discretise, split, flatten and deduplicate. The last two move no event between splits."""
    events = stream.events
    clock = Clock(int(events.time[0]), int(events.time[-1]), stream.ticks_per_unit, stream.dated)
    time = events.time if config.discretise is None else _steps(stream, config.discretise)
    rule = config.split or SplitRule(by="given" if stream.split_times else "events")
    rows = _first_rows(stream, time, rule)
    val_time, test_time = (int(time[row] if row < len(time) else time[-1] + 1) for row in rows)
    if config.flatten:
        time, val_time, test_time = np.searchsorted([val_time, test_time], time, "right"), 1, 2
    if time is not events.time:
        columns = (events.src, events.dst, time, events.rel, events.features)
        events = Events.from_rows(*columns, keep_order)
        stream = replace(stream, ticks_per_unit=1)
    stream = replace(stream, events=events)
    if config.deduplicate:
        stream = replace(stream, events=deduplicated(stream))
    return Dataset(stream, val_time, test_time, clock=clock)


def hold_out_nodes(dataset: Dataset) -> Dataset:
    """Mask a tenth of all nodes, drawn from those active after training, as DyGLib does."""
    events, train = dataset.events, dataset.span("train")
    late = np.union1d(events.src[train.stop :], events.dst[train.stop :]).tolist()
    count = min(len(late), len(np.union1d(events.src, events.dst)) // 10)
    held_out = np.zeros(dataset.stream.graph.nodes, bool)
    held_out[random.Random(2020).sample(late, count)] = True
    if (held_out[events.src[train.rows]] | held_out[events.dst[train.rows]]).all():
        raise InputError("masking a tenth of the nodes leaves no training event")
    return replace(dataset, held_out=held_out)


def _steps(stream: Stream, width: float) -> np.ndarray:
    """Number the steps as TGX does: ceil((t - first) / width), so step 0 is the first timestamp."""
    time = stream.events.time
    return -((time[0] - time) // ticks_in(width, stream.ticks_per_unit))


def _first_rows(stream: Stream, time: np.ndarray, rule: SplitRule) -> list[int]:
    """Find a row in the first timestamp of validation, and one in the first timestamp of test."""
    shares = list(accumulate(Fraction(str(share)) for share in rule.shares[:2]))
    if rule.by == "events":  # t <= the interpolated quantile, without its rounding error
        last = [time[int(share * (len(time) - 1))] for share in shares]
        rows = np.searchsorted(time, last, "right")
        if not rows[0] < rows[1] < len(time):  # few timestamps: each split gets at least one
            starts = np.unique(time, return_index=True)[1]
            if len(starts) >= 3:
                val, test = starts.searchsorted(rows)
                test = np.clip(test, 2, len(starts) - 1)
                rows = starts[[min(val, test - 1), test]]
    elif rule.by == "steps":
        steps = time if rule.step is None else _steps(stream, rule.step)
        starts = np.unique(steps, return_index=True)[1]
        rows = starts[[int(share * len(starts)) for share in shares]]
    elif rule.by == "time":
        moments = [ticks_at(str(moment), stream.ticks_per_unit) for moment in (rule.val, rule.test)]
        rows = np.searchsorted(stream.events.time, moments)
    elif stream.split_times:
        rows = np.searchsorted(stream.events.time, stream.split_times)
    else:
        raise InputError("`split: given` needs a source that has a split of its own")
    return [int(row) for row in rows]


def deduplicated(stream: Stream) -> Events:
    events = stream.events
    triple = stream.graph.triple(events.src, events.rel, events.dst)
    order = np.lexsort((triple, events.time))
    fresh = np.ones(len(order), bool)
    fresh[1:] = (np.diff(triple[order]) != 0) | (np.diff(events.time[order]) != 0)
    return events.select(np.sort(order[fresh]))
