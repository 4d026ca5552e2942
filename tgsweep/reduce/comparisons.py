"""comparisons.csv and variants.csv: which differences on the test split are more than noise.

The unit is the run. Events are not independent evidence about a method: all of a run's events
share its luck.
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
from tgsweep.reduce.results import Row
from tgsweep.reduce.significance import (
    ALPHA,
    Sample,
    holm,
    paired_design,
    run_tests,
    two_sample_design,
)

TIME_BLOCKS = 10
_TEST_COLUMNS = "difference ci_low ci_high unit p p_adjusted p_floor exact family too_few".split()


class Question(NamedTuple):
    protocol: str
    history: str
    negatives: str
    filter: str
    ties: Ties
    averaging: Averaging
    slice: str
    metric: Metric


MODEL_COLUMNS = ["dataset", "model_a", "model_b", *Question._fields, *_TEST_COLUMNS]
VARIANT_COLUMNS = ["model", "dataset_a", "dataset_b", *Question._fields, *_TEST_COLUMNS]

_question_of = itemgetter(*Question._fields)

Line = tuple[object, ...]  # of either table
Runs = dict[int | None, list[Row]]  # by data seed
PredictionsOf = Callable[[Row], Predictions]  # those of the row's slice


def compare_models(results: Sequence[Row], predictions_of: PredictionsOf) -> list[Line]:
    """A family is all pairs of models on one dataset, for one question."""
    rows: list[Line] = []
    for (dataset, question), models in _grouped(results, "dataset", "model").items():
        checksums = {name: _checksums(runs) for name, runs in models.items()}
        timed: dict[str, list[tuple[float | None, float]]] = {}
        family = []
        for pair in combinations(models, 2):
            if checksums[pair[0]] != checksums[pair[1]]:  # one is unfinished on some of the data
                continue
            if not (tested := _over_runs(models[pair[0]], models[pair[1]])):
                for name in set(pair) - timed.keys():
                    timed[name] = list(_by_time(models[name], question, predictions_of))
                tested = _over_time(timed[pair[0]], timed[pair[1]])
            family.append(((dataset, *pair), *tested))
        rows += _adjusted(family, question)
    return rows


def compare_variants(results: Sequence[Row], variants: Sequence[Sequence[str]]) -> pd.DataFrame:
    """A family is all pairs in one list of variants, for one model and question."""
    rows: list[Line] = []
    for (model, question), datasets in _grouped(results, "model", "dataset").items():
        for names in variants:
            family = []
            for pair in combinations([name for name in names if name in datasets], 2):
                a, b = datasets[pair[0]], datasets[pair[1]]
                if a.keys() == b.keys():
                    # Variants have different timelines, so there are no common time blocks.
                    family.append(((model, *pair), *(_over_runs(a, b) or _untested(a, b))))
            rows += _adjusted(family, question)
    return pd.DataFrame(rows, columns=VARIANT_COLUMNS)


def _grouped(
    results: Sequence[Row], fixed: str, compared: str
) -> dict[tuple[str, Question], dict[str, Runs]]:
    groups: dict[tuple[str, Question], dict[str, Runs]] = defaultdict(dict)
    for row in results:
        if row["split"] == "test" and row["slice"] in STANDARD_SLICES:
            question = _question_of(row)
            runs = groups[row[fixed], Question._make(question)].setdefault(row[compared], {})
            runs.setdefault(row["data_seed"], []).append(row)
    return groups


def _checksums(runs: Runs) -> set[tuple[str, str]]:
    return {
        (row["data_checksum"], row["negatives_checksum"])
        for block in runs.values()
        for row in block
    }


def _values(runs: Runs, order: Runs) -> list[list[float]]:
    return [[row["value"] for row in runs[block]] for block in order]


def _over_runs(a: Runs, b: Runs) -> tuple[str, Sample] | None:
    """None if neither side has any randomness."""
    seeded = [next(iter(side.values()))[0]["seed"] is not None for side in (a, b)]
    first, second = _values(a, a), _values(b, a)
    unit = "run" if len(a) == 1 else "run within dataset"
    if all(seeded):
        return unit, two_sample_design(first, second)
    if any(seeded):  # the other side is one fixed value per block
        blocks = zip(first, second, strict=True)
        return unit, paired_design([x - y for xs, ys in blocks for x in xs for y in ys])
    return None


def _by_time(
    runs: Runs, question: Question, predictions_of: PredictionsOf
) -> Iterator[tuple[float | None, float]]:
    """Each time block's value, and its share of its dataset's queries."""
    for block in sorted(runs, key=lambda seed: seed or 0):
        whole = predictions_of(runs[block][0])
        for part in map(whole.select, time_buckets(whole.time, TIME_BLOCKS)):
            yield (
                measure(part, question.metric, question.ties, question.averaging),
                len(part) / len(whole),
            )


def _over_time(
    first: list[tuple[float | None, float]], second: list[tuple[float | None, float]]
) -> tuple[str, Sample]:
    blocks = zip(first, second, strict=True)
    both = [(x - y, share) for (x, share), (y, _) in blocks if x is not None and y is not None]
    return "time block", paired_design([gap for gap, _ in both], [share for _, share in both])


def _untested(a: Runs, b: Runs) -> tuple[str, Sample]:
    """One difference alone can reject nothing."""
    return "none", paired_design([float(np.mean(_values(a, a)) - np.mean(_values(b, a)))])


def _adjusted(
    family: list[tuple[tuple[str, str, str], str, Sample]], question: Question
) -> Iterator[Line]:
    tests = run_tests([sample for *_, sample in family])
    adjusted = holm(np.array([test.p for test in tests])).tolist()
    reachable = holm(np.array([test.p_floor for test in tests])).tolist()
    for (names, unit, _), test, p, floor in zip(family, tests, adjusted, reachable, strict=True):
        interval = (test.difference, test.low, test.high)
        significance = (test.p, p, test.p_floor, test.exact, len(family), floor > ALPHA)
        yield (*names, *question, *interval, unit, *significance)
