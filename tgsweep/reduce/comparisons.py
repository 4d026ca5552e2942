"""comparisons.csv and variants.csv: which differences on the test split are more than noise.

The unit is the run. Events are not independent evidence about a method: all of a run's events
share its luck.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from tgsweep.evaluation.metrics import measure
from tgsweep.evaluation.predictions import Predictions
from tgsweep.evaluation.protocol import Averaging, Metric, Ties
from tgsweep.evaluation.slices import STANDARD_SLICES, time_buckets
from tgsweep.reduce.results import Row
from tgsweep.reduce.significance import ALPHA, Test, flip_signs, holm, permute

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

Runs = dict[int | None, list[Row]]  # by data seed
PredictionsOf = Callable[[Row], Predictions]  # those of the row's slice


def compare_models(results: Sequence[Row], predictions_of: PredictionsOf) -> pd.DataFrame:
    """A family is all pairs of models on one dataset, for one question."""
    rows: list[Row] = []
    for (dataset, question), models in _grouped(results, "dataset", "model").items():
        family = []
        for (name_a, a), (name_b, b) in combinations(models.items(), 2):
            if _checksums(a) == _checksums(b):  # else one is unfinished on some of the data
                tested = _over_runs(a, b) or _over_time(a, b, question, predictions_of)
                family.append(({"dataset": dataset, "model_a": name_a, "model_b": name_b}, tested))
        rows += _adjusted(family, question)
    return pd.DataFrame(rows, columns=MODEL_COLUMNS)


def compare_variants(results: Sequence[Row], variants: Sequence[Sequence[str]]) -> pd.DataFrame:
    """A family is all pairs in one list of variants, for one model and question."""
    rows: list[Row] = []
    for (model, question), datasets in _grouped(results, "model", "dataset").items():
        for names in variants:
            family = []
            for name_a, name_b in combinations([name for name in names if name in datasets], 2):
                a, b = datasets[name_a], datasets[name_b]
                if a.keys() == b.keys():
                    # Variants have different timelines, so there are no common time blocks.
                    tested = _over_runs(a, b) or ("none", _untested(a, b))
                    family.append(
                        ({"model": model, "dataset_a": name_a, "dataset_b": name_b}, tested)
                    )
            rows += _adjusted(family, question)
    return pd.DataFrame(rows, columns=VARIANT_COLUMNS)


def _grouped(
    results: Sequence[Row], fixed: str, compared: str
) -> dict[tuple[str, Question], dict[str, Runs]]:
    groups: dict[tuple[str, Question], dict[str, Runs]] = defaultdict(dict)
    for row in results:
        if row["split"] == "test" and row["slice"] in STANDARD_SLICES:
            question = Question(*(row[column] for column in Question._fields))
            runs = groups[row[fixed], question].setdefault(row[compared], {})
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


def _over_runs(a: Runs, b: Runs) -> tuple[str, Test] | None:
    """None if neither side has any randomness."""
    seeded = [next(iter(side.values()))[0]["seed"] is not None for side in (a, b)]
    first, second = _values(a, a), _values(b, a)
    unit = "run" if len(a) == 1 else "run within dataset"
    if all(seeded):
        return unit, permute(first, second)
    if any(seeded):  # the other side is one fixed value per block
        blocks = [np.subtract(x, y) for x, y in zip(first, second, strict=True)]
        return unit, flip_signs(np.concatenate(blocks).tolist())
    return None


def _over_time(
    a: Runs, b: Runs, question: Question, predictions_of: PredictionsOf
) -> tuple[str, Test]:
    differences, weights = [], []
    for block in a:
        first, second = (predictions_of(side[block][0]) for side in (a, b))
        for rows in time_buckets(first.time, TIME_BLOCKS):
            x, y = (
                measure(side.select(rows), question.metric, question.ties, question.averaging)
                for side in (first, second)
            )
            if x is not None and y is not None:
                differences.append(x - y)
                weights.append((rows.stop - rows.start) / len(first))
    return "time block", flip_signs(differences, weights)


def _untested(a: Runs, b: Runs) -> Test:
    difference = float(np.mean(_values(a, a)) - np.mean(_values(b, a)))
    return Test(difference, -np.inf, np.inf, 1.0, 1.0, exact=True)


def _adjusted(family: list[tuple[Row, tuple[str, Test]]], question: Question) -> Iterator[Row]:
    adjusted = holm(np.array([test.p for _, (_, test) in family]))
    reachable = holm(np.array([test.p_floor for _, (_, test) in family]))
    for (names, (unit, test)), p, floor in zip(family, adjusted, reachable, strict=True):
        yield {
            **names,
            **question._asdict(),
            **test._asdict(),
            "ci_low": test.low,
            "ci_high": test.high,
            "unit": unit,
            "p_adjusted": p,
            "family": len(family),
            "too_few": bool(floor > ALPHA),
        }
