"""The permutation tests, against SciPy and in simulations."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import permutation_test, ttest_1samp

from jobs.significance import SCENARIOS, Scenario, comparisons, simulated_runs
from tgsweep.reduce.comparisons import MODEL_COLUMNS, compare_models, compare_variants
from tgsweep.reduce.estimates import estimates_of
from tgsweep.reduce.relabelling import p_over_runs
from tgsweep.reduce.significance import Error, Sample, holm, run_tests


def sample(differences, **errors):
    """The sample of equal blocks with these differences."""
    size, mean = len(differences), np.mean(differences)
    return Sample(mean, (1 / size,) * size, (differences - mean) / size, **errors)


def flip_signs(differences, **errors):
    return run_tests([sample(differences, **errors)])[0]


def study(scenario, **leads):
    return list(simulated_runs(scenario, leads, np.random.default_rng(0)))


def compare(runs):
    return pd.DataFrame(compare_models(estimates_of(runs)), columns=MODEL_COLUMNS)


def relabelled(runs, **columns):
    return [run._replace(row=run.row | columns) for run in runs]


@pytest.mark.parametrize("seed", range(4))
def test_with_alternating_blocks_p_equals_scipy_s(seed):
    swings = np.random.default_rng(seed).uniform(1, 2, 12).round(seed % 2 * 3)
    gaps = 0.5 + swings * (-1) ** np.arange(12)

    expected = permutation_test((gaps,), np.mean, permutation_type="samples", n_resamples=np.inf)

    assert flip_signs(gaps).p == pytest.approx(expected.pvalue)
    assert flip_signs(gaps).exact


def test_without_noise_over_time_it_is_the_t_test_over_seeds():
    values = np.random.default_rng(0).normal(0.5, 1, 5)

    found = flip_signs(np.full(12, values.mean()), seeds=Error(values.var(ddof=1) / 5, 4))

    expected = ttest_1samp(values, 0)
    assert found.p == pytest.approx(expected.pvalue, abs=0.002)
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval(), abs=0.01)
    assert not found.exact


def test_blocks_that_resemble_their_neighbours_are_weaker_evidence():
    drifting = np.linspace(-0.5, 2, 12)

    assert flip_signs(drifting[[0, 11, 1, 10, 2, 9, 3, 8, 4, 7, 5, 6]]).p < 0.05
    assert flip_signs(drifting).p > 0.05


@pytest.mark.parametrize("seeds", [Error(), Error(0.05, 4)])
def test_the_interval_holds_the_shifts_that_the_test_accepts_in_either_order(seeds):
    gaps = np.random.default_rng(0).normal(size=12)
    gaps += 5 - gaps.mean()

    found, mirrored = flip_signs(gaps, seeds=seeds), flip_signs(-gaps, seeds=seeds)

    assert (mirrored.low, mirrored.high, mirrored.p) == (-found.high, -found.low, found.p)
    assert flip_signs(gaps - found.low - 1e-4, seeds=seeds).p > 0.05
    assert flip_signs(gaps - found.low + 1e-4, seeds=seeds).p <= 0.05


def test_the_floor_is_what_the_clearest_gap_reaches():
    enough, few = flip_signs(np.full(12, 0.1)), flip_signs(np.full(5, 0.1))

    assert enough.p == enough.p_floor == 2 / 4096
    assert few.p == few.p_floor == 0.0625
    assert (few.low, few.high) == (-np.inf, np.inf)
    assert flip_signs(np.zeros(12)).p == 1


def test_holm():
    assert holm(np.array([0.04, 0.01, 0.03, 0.5])) == pytest.approx([0.09, 0.04, 0.09, 0.5])


def test_the_probes_test_over_runs_equals_scipy_s():
    a, b = np.random.default_rng(0).normal([[0.7], [0]], 1, (2, 5)).round(1)

    expected = permutation_test((a, b), lambda x, y: x.mean() - y.mean(), n_resamples=np.inf)

    assert p_over_runs([a], [b]) == pytest.approx(expected.pvalue)


@pytest.mark.parametrize(
    ("noise", "lead"),
    [
        ("seeds, against a heuristic", 0.7),
        ("blocks, two heuristics", 1.1),
        ("both", 0.9),
        ("bursts", 1.4),
    ],
)
def test_equal_models_are_rarely_called_different_and_a_lead_is_found(noise, lead):
    equal, apart = comparisons(SCENARIOS[noise], 0, 300), comparisons(SCENARIOS[noise], lead, 30)

    assert (equal["p"] <= 0.05).mean() <= 0.065
    assert ((equal["ci_low"] <= 0) & (equal["ci_high"] >= 0)).mean() >= 0.93
    assert (apart["p"] <= 0.05).mean() >= 0.8


def test_models_that_differ_by_pair_and_hardly_by_seed_are_not_called_different():
    table = compare(study(SCENARIOS["pairs"], **{f"m{place}": 0 for place in range(10)}))

    assert len(table) == 45
    assert (table["p_adjusted"] > 0.05).all()


def test_a_gap_that_varies_between_generated_datasets_is_noise():
    scenario = Scenario(dataset=1.0, datasets=3, seeds=(0, 0), queries=300)

    table = comparisons(scenario, 0, 200)

    assert set(table["unit"]) == {"time block across datasets"}
    assert (table["p"] <= 0.05).mean() <= 0.065


@pytest.mark.parametrize("models", [5, 20])
def test_with_five_seeds_a_clear_lead_over_heuristics_is_significant(models):
    heuristics = {f"h{place}": 0 for place in range(models - 1)}

    table = compare(study(Scenario(seed=0.02, seeds=(5, 0)), trained=1.0, **heuristics))

    leads = table[table["model_a"] == "trained"]
    assert set(leads["unit"]) == {"run and time block"}
    assert (leads["p_adjusted"] <= 0.05).all()
    assert not table["too_few"].any()


def test_one_seed_is_too_few_unless_there_are_several_datasets():
    alone = compare(study(Scenario(seeds=(1, 0)), a=2, b=0)).iloc[0]
    several = compare(study(Scenario(seeds=(1, 0), datasets=5), a=2, b=0)).iloc[0]

    assert (alone["p"], alone["too_few"], alone["ci_high"]) == (1, True, np.inf)
    assert several["p"] <= 0.05


def test_runs_on_different_data_are_not_compared():
    first, second = study(Scenario(seeds=(0, 0)), a=1, b=0)

    assert len(compare([first, second])) == 1
    assert compare([first, *relabelled([second], data_checksum="other")]).empty


def test_variants_are_compared_per_model_also_without_a_common_timeline():
    fine = study(Scenario(seeds=(0, 0)), a=1)
    flat = study(Scenario(seeds=(0, 0), queries=700, per_timestamp=700), a=0)
    runs = [*relabelled(fine, dataset="x"), *relabelled(flat, dataset="y", data_checksum="y")]

    [row] = compare_variants(estimates_of(runs), [["x", "y"]]).to_dict("records")

    assert (row["dataset_a"], row["unit"]) == ("x", "source block")
    assert row["difference"] == fine[0].row["value"] - flat[0].row["value"]
    assert row["p"] <= 0.05
