"""Each model's mean on the test split, with its noise from seeds, time and generated datasets."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from tgsweep.evaluation.predictions import Predictions
from tgsweep.evaluation.protocol import Averaging, Metric, Ties
from tgsweep.evaluation.slices import standard_slices
from tgsweep.reduce.blocks import Blocks, Influence
from tgsweep.reduce.results import Row
from tgsweep.reduce.significance import Error, Sample


class ComparisonKey(NamedTuple):
    """The protocol, slice and metric that two results must share to be compared."""

    protocol: str
    history: str
    negatives: str
    filter: str
    ties: Ties
    averaging: Averaging
    slice: str
    metric: Metric


_key_of = itemgetter(*ComparisonKey._fields)


class Run(NamedTuple):
    """A row of results.csv, and how its value comes about."""

    row: Row
    influence: Influence
    over_time: bool  # else there are too few timestamps, and the blocks are mostly of sources


class Estimate(NamedTuple):
    """A model's mean over all its runs on a dataset."""

    value: float
    weights: tuple[float, ...]  # [B]; a block holds the same part of every generated dataset
    deviations: np.ndarray  # [B]
    seeds: Error
    by_dataset: dict[int | None, float]  # the mean, by data seed
    checksums: frozenset[tuple[str, str]]  # of the data and the negatives
    seeded: bool
    over_time: bool

    def alone(self) -> Sample:
        """The evidence on the value itself. Of a single run, it leaves out the seed's noise."""
        seeds = self.seeds if self.seeds.freedom else Error()
        datasets = _error([list(self.by_dataset.values())]) if len(self.by_dataset) > 1 else Error()
        return Sample(self.value, self.weights, self.deviations, seeds, datasets)

    def minus(self, other: "Estimate") -> Sample:
        """The evidence on a difference. The two must have the same data seeds."""
        weights, seeds, datasets = self.weights, self.seeds.plus(other.seeds), Error()
        if len(self.by_dataset) > 1:
            gaps = [mean - other.by_dataset[seed] for seed, mean in self.by_dataset.items()]
            # With one run on each, the spread between the datasets holds the seeds' noise.
            seeds, datasets = seeds if seeds.freedom else Error(), _error([gaps])
        if weights != other.weights:  # variants of a dataset
            weights = tuple(np.add(weights, other.weights) / 2)
            if np.count_nonzero(self.weights) != np.count_nonzero(other.weights):
                seeds = Error(freedom=0)  # one side has too few queries to show its noise
        deviations = self.deviations - other.deviations
        return Sample(self.value - other.value, weights, deviations, seeds, datasets)


Estimates = dict[tuple[str, ComparisonKey], dict[str, Estimate]]  # by dataset and key, then model


def runs_of(rows: Iterable[Row], predictions: Predictions, blocks: int) -> Iterator[Run]:
    """Yields those of one run's rows that are in a standard slice."""
    cut = {name: Blocks(part, blocks) for name, part in standard_slices(predictions)}
    for row in rows:
        if own := cut.get(row["slice"]):
            influence = own.influence(row["metric"], row["ties"], row["averaging"])
            yield Run(row, influence, own.over_time)


def estimates_of(runs: Iterable[Run]) -> Estimates:
    grouped: dict[tuple[str, tuple[str, ...], str], list[Run]] = defaultdict(list)
    for run in runs:
        grouped[run.row["dataset"], _key_of(run.row), run.row["model"]].append(run)
    estimates: Estimates = {}
    for (dataset, key, model), own in grouped.items():
        estimates.setdefault((dataset, ComparisonKey._make(key)), {})[model] = _estimate(own)
    return estimates


def _estimate(runs: Sequence[Run]) -> Estimate:
    values: dict[int | None, list[float]] = defaultdict(list)
    weights = {}
    for row, influence, _ in runs:
        values[row["data_seed"]].append(row["value"])
        weights[row["data_seed"]] = influence.weights
    seeded = runs[0].row["seed"] is not None
    return Estimate(
        value=sum(run.row["value"] for run in runs) / len(runs),
        weights=tuple((np.add.reduce(list(weights.values())) / len(weights)).tolist()),
        deviations=np.add.reduce([run.influence.deviations for run in runs]) / len(runs),
        seeds=_error(list(values.values())) if seeded else Error(),
        by_dataset={seed: sum(own) / len(own) for seed, own in values.items()},
        checksums=frozenset((row["data_checksum"], row["negatives_checksum"]) for row, *_ in runs),
        seeded=seeded,
        over_time=all(run.over_time for run in runs),
    )


def _error(groups: Sequence[Sequence[float]]) -> Error:
    """The error of the mean of all values, from their spread within each group."""
    count, squares = sum(map(len, groups)), 0.0
    for group in groups:
        mean = sum(group) / len(group)
        squares += sum((value - mean) ** 2 for value in group)
    freedom = count - len(groups)
    return Error(squares / max(freedom, 1) / count, freedom)
