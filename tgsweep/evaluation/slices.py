"""Named subsets of a split's queries."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np

from tgsweep.data.tables.times import format_time
from tgsweep.evaluation.predictions import Predictions

STANDARD_SLICES = ("all", "recurring_pair", "new_pair", "new_node", "never_seen")
THIN = 100  # queries; with fewer, a metric's standard error can pass 0.05

Slices = Iterator[tuple[str, Predictions]]


def standard_slices(predictions: Predictions) -> Slices:
    """All queries with a rival, and those that are new or recurring. No slice is empty."""
    recurring = (predictions := predictions.contested()).recurring_pair
    if len(predictions):
        yield "all", predictions
    marks = (recurring, ~recurring, predictions.new_node, predictions.never_seen)
    for name, rows in zip(STANDARD_SLICES[1:], marks, strict=True):
        if rows is not None and rows.any():
            yield name, predictions.select(rows)


def time_buckets(time: np.ndarray, buckets: int | Literal["timestamp"]) -> list[slice]:
    """Stretches of near-equal size. No timestamp is divided, so there may be fewer than asked."""
    firsts = time if buckets == "timestamp" else time[np.arange(buckets) * len(time) // buckets]
    starts = np.searchsorted(time, np.unique(firsts)).tolist()
    return [slice(*pair) for pair in pairwise([*starts, len(time)])]


def time_slices(
    predictions: Predictions, buckets: int | Literal["timestamp"], ticks_per_unit: int
) -> Slices:
    for rows in time_buckets(predictions.time, buckets):
        start = format_time(predictions.time[rows.start], ticks_per_unit)
        yield f"time:{start}", predictions.select(rows)


def relation_slices(predictions: Predictions, labels: Sequence[str]) -> Slices:
    for relation in np.unique(predictions.rel):
        yield f"relation:{labels[relation]}", predictions.select(predictions.rel == relation)


def signal_slices(predictions: Predictions, signal: np.ndarray) -> Slices:
    """A slice for each label in `signal`, which has a label or an empty string for each time."""
    labels = signal[predictions.time]
    for label in filter(None, np.unique(labels)):
        yield f"signal:{label}", predictions.select(labels == label)
