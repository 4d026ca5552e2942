"""Significance tests of test-split differences, for comparisons.csv and variants.csv.

The unit is the run. Events are not independent evidence about a method: all of a run's events
share its random initialisation and training.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pandas as pd

from tgsweep.evaluation.metrics import measure
from tgsweep.evaluation.predictions import Predictions
from tgsweep.evaluation.protocol import Averaging, Metric, Ties
from tgsweep.evaluation.slices import STANDARD_SLICES, time_buckets
from tgsweep.reduce import significance
from tgsweep.reduce.results import Row
from tgsweep.reduce.significance import ALPHA, Sample, holm, paired_design, two_sample_design

TIME_BLOCKS = 10
_TEST_COLUMNS = "difference ci_low ci_high unit p p_adjusted p_floor exact family too_few".split()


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


MODEL_COLUMNS = ["dataset", "model_a", "model_b", *ComparisonKey._fields, *_TEST_COLUMNS]
VARIANT_COLUMNS = ["model", "dataset_a", "dataset_b", *ComparisonKey._fields, *_TEST_COLUMNS]

_key_of = itemgetter(*ComparisonKey._fields)

Line = tuple[object, ...]  # a row of either table
Runs = dict[int | None, list[Row]]  # by data seed
PredictionsOf = Callable[[Row], Predictions]  # gives the predictions in a row's slice
_Blocks = list[tuple[float | None, float]]  # each time block's value and share of the queries


def compare_models(results: Sequence[Row], predictions_of: PredictionsOf) -> list[Line]:
    """Tests all pairs of models. Holm's adjustment covers one dataset and key."""
    rows: list[Line] = []
    for (dataset, key), models in _grouped(results, "dataset", "model").items():
        checksums = {name: _checksums(runs) for name, runs in models.items()}
        timed: dict[str, _Blocks] = {}
        family = []
        for pair in combinations(models, 2):
            if checksums[pair[0]] != checksums[pair[1]]:  # one is unfinished on some of the data
                continue
            if not (tested := _over_runs(models[pair[0]], models[pair[1]])):
                for name in set(pair) - timed.keys():
                    timed[name] = _by_time(models[name], key, predictions_of)
                tested = _over_time(timed[pair[0]], timed[pair[1]])
            family.append(((dataset, *pair), *tested))
        rows += _adjusted(family, key)
    return rows


def compare_variants(results: Sequence[Row], variants: Sequence[Sequence[str]]) -> pd.DataFrame:
    """Tests all pairs in each list of variants, with Holm's adjustment by list, model and key."""
    rows: list[Line] = []
    for (model, key), datasets in _grouped(results, "model", "dataset").items():
        for names in variants:
            family = []
            for pair in combinations([name for name in names if name in datasets], 2):
                a, b = datasets[pair[0]], datasets[pair[1]]
                if a.keys() == b.keys():
                    # Variants have different timelines, so there are no common time blocks.
                    family.append(((model, *pair), *(_over_runs(a, b) or _untested(a, b))))
            rows += _adjusted(family, key)
    return pd.DataFrame(rows, columns=VARIANT_COLUMNS)


def _grouped(
    results: Sequence[Row], fixed: str, compared: str
) -> dict[tuple[str, ComparisonKey], dict[str, Runs]]:
    groups: dict[tuple[str, ComparisonKey], dict[str, Runs]] = defaultdict(dict)
    for row in results:
        if row["split"] == "test" and row["slice"] in STANDARD_SLICES:
            key = ComparisonKey._make(_key_of(row))
            runs = groups[row[fixed], key].setdefault(row[compared], {})
            runs.setdefault(row["data_seed"], []).append(row)
    return groups


def _checksums(runs: Runs) -> set[tuple[str, str]]:
    rows = (row for block in runs.values() for row in block)
    return {(row["data_checksum"], row["negatives_checksum"]) for row in rows}


def _values(runs: Runs, order: Runs) -> list[list[float]]:
    return [[row["value"] for row in runs[block]] for block in order]


def _over_runs(a: Runs, b: Runs) -> tuple[str, Sample] | None:
    """The unit and sample for a test over runs, or None if neither side has randomness."""
    seeded = [next(iter(side.values()))[0]["seed"] is not None for side in (a, b)]
    first, second = _values(a, a), _values(b, a)
    unit = "run" if len(a) == 1 else "run within dataset"
    if all(seeded):
        return unit, two_sample_design(first, second)
    if any(seeded):  # the other side is one fixed value per block
        blocks = zip(first, second, strict=True)
        return unit, paired_design([x - y for xs, ys in blocks for x in xs for y in ys])
    return None


def _by_time(runs: Runs, key: ComparisonKey, predictions_of: PredictionsOf) -> _Blocks:
    blocks: _Blocks = []
    for data_seed in sorted(runs, key=lambda seed: seed or 0):
        whole = predictions_of(runs[data_seed][0])
        for part in map(whole.select, time_buckets(whole.time, TIME_BLOCKS)):
            value = measure(part, key.metric, key.ties, key.averaging)
            blocks.append((value, len(part) / len(whole)))
    return blocks


def _over_time(first: _Blocks, second: _Blocks) -> tuple[str, Sample]:
    blocks = zip(first, second, strict=True)
    both = [(x - y, share) for (x, share), (y, _) in blocks if x is not None and y is not None]
    return "time block", paired_design([gap for gap, _ in both], [share for _, share in both])


def _untested(a: Runs, b: Runs) -> tuple[str, Sample]:
    """A sample of one difference, which is reported but can never be significant."""
    return "none", paired_design([float(np.mean(_values(a, a)) - np.mean(_values(b, a)))])


def _adjusted(
    family: list[tuple[tuple[str, str, str], str, Sample]], key: ComparisonKey
) -> Iterator[Line]:
    tests = significance.run_tests([sample for *_, sample in family])
    adjusted = holm(np.array([test.p for test in tests])).tolist()
    reachable = holm(np.array([test.p_floor for test in tests])).tolist()
    for (names, unit, _), test, p, floor in zip(family, tests, adjusted, reachable, strict=True):
        interval = (test.difference, test.low, test.high)
        p_values = (test.p, p, test.p_floor, test.exact, len(family), floor > ALPHA)
        yield (*names, *key, *interval, unit, *p_values)
