"""Every registered model is held to the contract, with no rounding forgiven."""

from functools import cache

import numpy as np
import pytest

from tests.support import VARIANTS, small_spec
from tgsweep.checks.contract import CHANGED_AT, CHECKS
from tgsweep.checks.harness import ModelUnderTest, dataset, predict, rewired, some_queries, stream
from tgsweep.models.catalog import MODELS

# A variant's tests share its trainings, and so a process.
grouped = [pytest.param(each, marks=pytest.mark.xdist_group(each)) for each in VARIANTS]
every_model = pytest.mark.parametrize("variant", grouped)


@cache
def under_test(variant):
    return ModelUnderTest(small_spec(variant))


@pytest.mark.parametrize("check", [name for name in CHECKS if name != "capture"])  # test_capture
@every_model
def test_it_keeps_the_contract(variant, check):
    assert CHECKS[check](under_test(variant)) is None


@every_model
def test_an_event_does_affect_later_scores(variant):
    own, streams = under_test(variant), (stream(), rewired(CHANGED_AT))
    real, fake = (own.scores_by_time(rows, window=1)[CHANGED_AT + 1] for rows in streams)

    assert np.allclose(real, fake, atol=1e-5) == (variant == "random")


@every_model
def test_a_seed_matters_where_the_config_says_so(variant):
    own = under_test(variant)

    first, other = (own.predict(dataset(stream()), spec=own.seeded(seed)).score for seed in (0, 1))

    assert np.array_equal(first, other) != MODELS[VARIANTS[variant][0]].config.seeded


def test_row_order_changes_nothing_that_a_trial_is_given():
    rows = stream()
    order = np.random.default_rng(0).permutation(len(rows["time"]))

    real, shuffled = (dataset(each) for each in (rows, {key: rows[key][order] for key in rows}))

    assert real.checksum == shuffled.checksum
    assert np.array_equal(*(predict(small_spec("tgn"), each).score for each in (real, shuffled)))


@every_model
def test_the_catalogue_knows_which_models_count(variant):
    model, shard = under_test(variant).before_test(stream())
    past, queries = some_queries(shard)

    tally = model.tally(past, queries.src, queries.rel, queries.time)

    assert (tally is not None) == MODELS[VARIANTS[variant][0]].counts
