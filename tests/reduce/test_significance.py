"""The permutation tests, against SciPy and in simulations."""

import numpy as np
import pytest
from scipy.stats import permutation_test

from tgsweep.reduce.comparisons import (
    MODEL_COLUMNS,
    ComparisonKey,
    compare_models,
    compare_variants,
)
from tgsweep.reduce.significance import holm, paired_design, permute, run_tests

KEY = ComparisonKey("strict", "online", "random", "time-aware", "expected", "event", "all", "mrr")


def flip_signs(differences):
    return run_tests([paired_design(differences)])[0]


def result(model, seed, value, data_seed=None, dataset="d", checksum="c"):
    return {
        **KEY._asdict(),
        "split": "test",
        "dataset": dataset,
        "data_seed": data_seed,
        "model": model,
        "seed": seed,
        "value": value,
        "data_checksum": f"{checksum}{data_seed}",
        "negatives_checksum": "n",
    }


def runs(model, values, **where):
    return [result(model, seed, value, **where) for seed, value in enumerate(values)]


def compare(rows):
    return [dict(zip(MODEL_COLUMNS, line, strict=True)) for line in compare_models(rows, None)]


@pytest.mark.parametrize("seed", range(10))
def test_exact_p_values_equal_scipy_s(seed):
    random = np.random.default_rng(seed)
    a = random.normal(0.7, 1, 4 + seed % 3).round(seed % 2)
    b = random.normal(0, 1, 5).round(seed % 2)

    two_sample = permutation_test((a, b), lambda x, y: x.mean() - y.mean(), n_resamples=np.inf)
    one_sample = permutation_test((a,), np.mean, permutation_type="samples", n_resamples=np.inf)

    assert permute([a], [b]).p == pytest.approx(two_sample.pvalue)
    assert flip_signs(a).p == pytest.approx(one_sample.pvalue)


@pytest.mark.parametrize("size", [7, 20])  # exact, and by sampling
def test_the_interval_holds_the_shifts_that_the_test_accepts(size):
    a, b = np.random.default_rng(0).normal(size=(2, size))

    for test in (lambda d: permute([a - d], [b]), lambda d: flip_signs(a - d)):
        found = test(0)
        assert found.exact == (size == 7)
        assert found.low < found.difference < found.high
        assert min(test(found.low + 1e-9).p, test(found.high - 1e-9).p) > 0.05
        assert max(test(found.low - 1e-9).p, test(found.high + 1e-9).p) <= 0.05


def test_the_floor_is_what_the_clearest_gap_reaches():
    apart, paired = permute([np.arange(5) + 9], [np.arange(5)]), flip_signs(np.arange(1, 6))

    assert apart.p == apart.p_floor == 2 / 252
    assert paired.p == paired.p_floor == 0.0625
    assert (paired.low, paired.high) == (-np.inf, np.inf)


def test_holm():
    assert holm(np.array([0.04, 0.01, 0.03, 0.5])) == pytest.approx([0.09, 0.04, 0.09, 0.5])


def simulate(design, effect, random):
    """Simulates results with noise per run (s.d. 0.01) and per event (0.3, over 20,000 events)."""

    def noise(size):
        return random.normal(0, 0.01, size) + random.normal(0, 0.3 / 20_000**0.5, size)

    if design == "two seeded":
        return runs("a", effect + noise(5)) + runs("b", noise(5))
    if design == "seeded against fixed":
        return [*runs("a", effect + noise(8)), result("b", None, 0.0)]
    levels = random.normal(0, 0.2, 3)  # datasets differ far more than runs
    return [
        row
        for block, level in enumerate(levels)
        for model, shift in (("a", effect), ("b", 0))
        for row in runs(model, level + shift + noise(3), data_seed=block)
    ]


@pytest.mark.parametrize("design", ["two seeded", "seeded against fixed", "blocked"])
def test_the_default_test_keeps_its_level_and_finds_an_effect(design):
    random = np.random.default_rng(0)

    def rejected(effect, repeats):
        tests = [compare(simulate(design, effect, random))[0] for _ in range(repeats)]
        return np.mean([test["p_adjusted"] <= 0.05 for test in tests])

    level = rejected(0.0, 1000)
    print(f"{design}: {level:.1%} of null comparisons rejected")
    assert 0.02 <= level <= 0.065
    assert rejected(0.03, 100) >= 0.9


def test_a_family_is_corrected_together_and_says_when_it_cannot_conclude():
    def family(seeds):
        spread = np.arange(seeds) / 1000
        return compare([*runs("a", 0.9 + spread), *runs("b", 0.8 + spread), result("c", None, 0.1)])

    enough, few = family(7), family(5)

    assert [row["p_adjusted"] for row in enough] == pytest.approx([3 * 2 / 3432, 2 / 64, 2 / 64])
    assert [row["too_few"] for row in enough] == [False, False, False]
    assert [row["too_few"] for row in few] == [False, True, True]


def test_runs_on_different_data_are_not_compared():
    assert not compare(runs("a", [1, 2, 3]) + runs("b", [4, 5, 6], checksum="other"))


def test_variants_are_compared_per_model():
    rows = runs("a", [5, 6, 7, 8], dataset="x") + runs("a", [1, 2, 3, 4], dataset="y", checksum="y")
    rows += [result("fixed", None, 0.7, dataset="x"), result("fixed", None, 0.5, dataset="y")]

    seeded, fixed = compare_variants(rows, [["x", "y"]]).to_dict("records")

    assert (seeded["dataset_a"], seeded["difference"], seeded["p"]) == ("x", 4, 2 / 70)
    assert (fixed["unit"], fixed["too_few"]) == ("none", True)
    assert fixed["difference"] == pytest.approx(0.2)
