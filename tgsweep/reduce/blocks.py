"""Cuts a split into blocks of time, and finds how far each block pulls a metric.

A block's deviation is its queries' influence: the metric's derivative with respect to their weight.
Deviations sum to 0, so a test over them is centred on the very value that results.csv holds.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from tgsweep.data.sampling_config import DYGLIB_BATCH
from tgsweep.evaluation.metrics import POOLED_METRICS, per_query
from tgsweep.evaluation.predictions import Predictions
from tgsweep.evaluation.protocol import Averaging, Metric, Ties

# With fewer timestamps, the blocks say little about how a metric varies over time.
FEWEST_TIMESTAMPS = 6
_Pooled = dict[Metric, tuple[float, np.ndarray]]  # a metric's value and deviations


class Influence(NamedTuple):
    """The part that each block has in a metric."""

    weights: np.ndarray  # [B], which sum to 1
    deviations: np.ndarray  # [B], which sum to 0


class Blocks:
    """A slice's queries in consecutive blocks of near-equal size.

    A timestamp is divided only if there are fewer of them than blocks, and then between sources.
    """

    def __init__(self, predictions: Predictions, count: int) -> None:
        self._predictions, self._count = predictions, count
        group = (np.diff(predictions.time, prepend=predictions.time[0]) != 0).cumsum()
        self.over_time = bool(group[-1] + 1 >= FEWEST_TIMESTAMPS)
        if group[-1] + 1 < count:
            sources = predictions.src.astype(np.int64)
            group = np.unique(group * (sources.max() + 1) + sources, return_inverse=True)[1]
        self.block = _cut(np.bincount(group), count)[group]  # [Q]
        self._shares = np.bincount(self.block, minlength=count) / len(predictions)

    def influence(self, metric: Metric, ties: Ties, averaging: Averaging) -> Influence:
        found = self._predictions
        if averaging == "batch":
            weights, deviations = self._by_batch
            return Influence(weights, deviations[metric])
        if metric in POOLED_METRICS:
            return Influence(self._shares, self._pooled[metric][1])
        values, weights = per_query(metric, found.above, found.tied, ties), self._shares
        if averaging == "source":
            weights = np.bincount(self.block, self._by_source, self._count)
            values = values * self._by_source
        else:
            values = values / len(values)
        totals = np.bincount(self.block, values, self._count)
        return Influence(weights, totals - weights * totals.sum())

    @cached_property
    def _by_source(self) -> np.ndarray:
        """Each query's weight in the mean of the sources' means."""
        _, source, sizes = np.unique(self._predictions.src, return_inverse=True, return_counts=True)
        weights: np.ndarray = 1 / (len(sizes) * sizes[source])
        return weights

    @cached_property
    def _pooled(self) -> _Pooled:
        return _pooled(self._predictions, self.block, self._count)

    @cached_property
    def _by_batch(self) -> tuple[np.ndarray, dict[Metric, np.ndarray]]:
        """A block pulls the batches that it has a part in, and those pull their mean."""
        shares, batches = [], []
        for start in range(0, len(self.block), DYGLIB_BATCH):
            rows = slice(start, start + DYGLIB_BATCH)
            block = self.block[rows]
            if batch := _pooled(self._predictions.select(rows), block, self._count):
                shares.append(np.bincount(block, minlength=self._count) / len(block))
                batches.append(batch)
        deviations = {}
        for metric in POOLED_METRICS:
            values, within = map(np.array, zip(*(each[metric] for each in batches), strict=True))
            deviations[metric] = (within + (values - values.mean())[:, None] * shares).mean(0)
        return np.mean(shares, 0), deviations


def _cut(sizes: np.ndarray, count: int) -> np.ndarray:
    """The block of each group, given the groups' sizes. A block is empty only if groups run out."""
    ends, places = sizes.cumsum(), np.arange(min(count, len(sizes)))
    starts = (ends - sizes / 2).searchsorted(places * ends[-1] / len(places))
    starts = np.maximum.accumulate(starts - places).clip(max=len(sizes) - len(places)) + places
    blocks: np.ndarray = starts.searchsorted(np.arange(len(sizes)), "right") - 1
    return blocks


def _pooled(predictions: Predictions, block: np.ndarray, count: int) -> _Pooled:
    """AUROC and AP, each with its blocks' deviations. Without negatives there is neither."""
    order = predictions.score.argsort()
    positives, owner = predictions.score[order], block[order]  # [P], ascending
    below, up_to = np.zeros((2, count, len(positives)))  # a block's negatives, at each positive
    sizes = np.zeros(count)
    for place in range(block.min(), block.max() + 1):
        negatives = np.sort(predictions.rival_scores[block == place], None)  # NaN goes last
        sizes[place] = negatives.searchsorted(np.inf)
        below[place] = negatives.searchsorted(positives)
        up_to[place] = negatives.searchsorted(positives, "right")
    if not sizes.any():
        return {}

    wins = (below + up_to) / (2 * sizes.sum() * len(positives))  # [B, P]
    auroc = wins.sum()
    of_auroc = np.bincount(owner, wins.sum(0) - auroc / len(positives), count)
    of_auroc += wins.sum(1) - auroc * sizes / sizes.sum()

    false_by_block = sizes[:, None] - below  # [B, P], at or above each positive's score
    true, false = len(positives) - positives.searchsorted(positives), false_by_block.sum(0)
    precision, squared = true / (true + false), (true + false) ** 2
    # A pair counts in the precision at every positive that it scores at least as high as.
    raised = (false / squared).cumsum()[positives.searchsorted(positives, "right") - 1]
    of_ap = np.bincount(owner, precision - precision.mean() + raised, count)
    of_ap -= false_by_block @ (true / squared)
    return {"auroc": (auroc, of_auroc), "ap": (precision.mean(), of_ap / len(positives))}
