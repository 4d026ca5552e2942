"""Significance tests of test-split differences, for comparisons.csv and variants.csv.

Events are not independent evidence about a method: a run's events share its training, and events
that are close in time share their circumstances. So the units are runs and blocks of time.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from tgsweep.reduce.estimates import ComparisonKey, Estimate, Estimates
from tgsweep.reduce.significance import ALPHA, holm, run_tests

_TEST_COLUMNS = "difference ci_low ci_high unit p p_adjusted p_floor exact family too_few".split()
MODEL_COLUMNS = ["dataset", "model_a", "model_b", *ComparisonKey._fields, *_TEST_COLUMNS]
VARIANT_COLUMNS = ["model", "dataset_a", "dataset_b", *ComparisonKey._fields, *_TEST_COLUMNS]
INTERVAL_COLUMNS = ["dataset", "model", *ComparisonKey._fields, "ci_low", "ci_high", "unit"]

Line = tuple[object, ...]  # a row of one of these tables


def compare_models(estimates: Estimates, references: Collection[str] = ()) -> list[Line]:
    """Tests all pairs of models. Holm's adjustment covers one dataset and key."""
    rows: list[Line] = []
    for (dataset, key), models in estimates.items():
        pairs = combinations([name for name in models if name not in references], 2)
        # Checksums differ where a model is unfinished on some of the data.
        family = [(a, b) for a, b in pairs if models[a].checksums == models[b].checksums]
        rows += _tested(dataset, key, models, family)
    return rows


def compare_variants(estimates: Estimates, variants: Sequence[Sequence[str]]) -> pd.DataFrame:
    """Tests all pairs in each list of variants, with Holm's adjustment by list, model and key."""
    by_model: Estimates = defaultdict(dict)
    for (dataset, key), models in estimates.items() if variants else ():
        for model, estimate in models.items():
            by_model[model, key][dataset] = estimate
    rows: list[Line] = []
    for (model, key), datasets in by_model.items():
        data_seeds = {name: estimate.by_dataset.keys() for name, estimate in datasets.items()}
        for names in variants:
            pairs = combinations([name for name in names if name in datasets], 2)
            family = [(a, b) for a, b in pairs if data_seeds[a] == data_seeds[b]]
            rows += _tested(model, key, datasets, family)
    return pd.DataFrame(rows, columns=VARIANT_COLUMNS)


def intervals(estimates: Estimates) -> list[Line]:
    """The interval of each model's own value on all queries, within a metric's range."""
    whole = {
        (dataset, model, *key): estimate
        for (dataset, key), models in estimates.items()
        if key.slice == "all"
        for model, estimate in models.items()
    }
    tests = run_tests([estimate.alone() for estimate in whole.values()])
    return [
        (*names, max(test.low, 0.0), min(test.high, 1.0), _unit(estimate, estimate))
        for (names, estimate), test in zip(whole.items(), tests, strict=True)
    ]


def _tested(
    fixed: str, key: ComparisonKey, sides: dict[str, Estimate], family: list[tuple[str, str]]
) -> Iterator[Line]:
    tests = run_tests([sides[a].minus(sides[b]) for a, b in family])
    adjusted = holm(np.array([test.p for test in tests])).tolist()
    reachable = holm(np.array([test.p_floor for test in tests])).tolist()
    for (a, b), test, p, floor in zip(family, tests, adjusted, reachable, strict=True):
        interval = (test.difference, test.low, test.high)
        p_values = (test.p, p, test.p_floor, test.exact, len(family), floor > ALPHA)
        yield (fixed, a, b, *key, *interval, _unit(sides[a], sides[b]), *p_values)


def _unit(a: Estimate, b: Estimate) -> str:
    """Names the sources of noise that a test counts."""
    unit = "time block" if a.over_time and b.over_time else "source block"
    unit = "run and " * (a.seeded or b.seeded) + unit
    return unit + " across datasets" * (len(a.by_dataset) > 1)
