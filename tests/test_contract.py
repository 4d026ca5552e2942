"""What every registered model must hold to, through the real training loop and evaluator."""

import copy
import io
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from tests.support import ALL, VARIANTS, dataset_of, predict, random_rows, small_spec, trained
from tgsweep.data.pools import Facts
from tgsweep.data.samplers import Negatives
from tgsweep.data.shards import Shard, Task
from tgsweep.evaluation.metrics import measure
from tgsweep.evaluation.replay import Replay, observe_split
from tgsweep.evaluation.steps import finish
from tgsweep.graph.history import History
from tgsweep.graph.queries import Queries
from tgsweep.models.catalog import MODELS
from tgsweep.trial.run import build_model

NODES, TEST_TIMES, CHANGED_AT = 30, range(34, 40), 36
every_model = pytest.mark.parametrize("variant", VARIANTS)


def stream(seed=0, features=2):
    return random_rows(seed, events=500, nodes=NODES, features=features)


def dataset(rows, **options):
    return dataset_of(rows, NODES, node_features=rows["features"].shape[1], **options)


@cache
def checkpoint(variant, features):
    """Serves every stream that differs in its test split alone, which a test below justifies."""
    return trained(small_spec(variant), dataset(stream(features=features))).checkpoint


def model_before_test(variant, data, window=None):
    shard, features = Shard.build(data), data.stream.graph.edge_features
    model = build_model(small_spec(variant), shard)
    model.load_state_dict(torch.load(io.BytesIO(checkpoint(variant, features)), weights_only=True))
    finish(observe_split(model, shard, shard.spans["val"]))
    if window:
        model.config = model.config.model_copy(update={"batch_size": window})
    return model.eval(), shard


def all_scores(variant, rows, history="online", window=None):
    """The scores of a third of all pairs at every test time, by time."""
    model, shard = model_before_test(variant, dataset(rows), window)
    nodes = torch.arange(NODES)
    time, src, dst = torch.cartesian_prod(
        torch.tensor(TEST_TIMES), nodes[::3], nodes
    ).T.contiguous()
    task = replace(Task.build(shard, "test", ALL), facts=Facts(src, src * 0, dst, time))
    scores = finish(Replay(model, shard, task, history).run())["time-aware"].score
    return dict(zip(TEST_TIMES, scores.reshape(len(TEST_TIMES), -1), strict=True))


def rewired(rows, start):
    other, late = stream(seed=1), rows["time"] >= start
    changed = {key: column.copy() for key, column in rows.items()}
    for key in ("src", "dst", "features"):
        changed[key][late] = other[key][late]
    return changed


@every_model
def test_an_event_affects_only_later_scores(variant):
    # Memory is updated after every timestamp, so that no lag could hide a leak.
    real, fake = (
        all_scores(variant, rows, window=1) for rows in (stream(), rewired(stream(), CHANGED_AT))
    )

    assert all(np.array_equal(real[t], fake[t]) for t in TEST_TIMES if t <= CHANGED_AT)
    reads_history = variant != "random"
    assert np.allclose(real[CHANGED_AT + 1], fake[CHANGED_AT + 1], atol=1e-5) != reads_history


@every_model
@pytest.mark.parametrize("time", [35, 36, 37])
def test_the_number_of_events_at_a_time_affects_only_later_scores(variant, time):
    rows, crowd = stream(), stream(seed=1)
    crowd["time"][:] = time
    crowded = {key: np.concatenate([rows[key], crowd[key][:70]]) for key in rows}

    real, fake = all_scores(variant, rows), all_scores(variant, crowded)

    assert all(np.allclose(real[t], fake[t], atol=1e-5) for t in TEST_TIMES if t <= time)


@every_model
def test_frozen_history_hides_the_whole_split(variant):
    real = all_scores(variant, stream(), "frozen")
    fake = all_scores(variant, rewired(stream(), TEST_TIMES[0]), "frozen")

    assert all(np.array_equal(real[t], fake[t]) for t in TEST_TIMES)


@every_model
def test_the_test_split_has_no_effect_on_training(variant):
    real = trained(small_spec(variant), dataset(stream()))
    fake = trained(small_spec(variant), dataset(rewired(stream(), TEST_TIMES[0])))

    assert real.training.validation == fake.training.validation
    assert real.checkpoint == fake.checkpoint


@every_model
def test_row_order_changes_nothing(variant):
    rows = stream()
    order = np.random.default_rng(0).permutation(len(rows["time"]))

    real, shuffled = (
        predict(small_spec(variant), dataset(each))
        for each in (rows, {key: column[order] for key, column in rows.items()})
    )

    assert np.array_equal(real.score, shuffled.score)
    assert np.array_equal(real.rival_scores, shuffled.rival_scores)


@every_model
def test_unix_sized_times_give_the_same_scores(variant):
    rows, shift = stream(), 1_700_000_000_123

    real = predict(small_spec(variant), dataset(rows))
    late = dataset({**rows, "time": rows["time"] + shift}, split=(28 + shift, 34 + shift))

    assert np.array_equal(real.rival_scores, predict(small_spec(variant), late).rival_scores)


def some_queries(shard):
    random = torch.Generator().manual_seed(0)
    src, candidates = (
        torch.randint(NODES, (30,), generator=random),
        torch.randint(NODES, (30, 5), generator=random),
    )
    time = torch.randint(34, 40, (30,), generator=random)
    return History(shard.index, time), Queries(src, src * 0, time, candidates)


@every_model
@pytest.mark.parametrize("training", [False, True])
def test_scoring_changes_no_state(variant, training):
    model, shard = model_before_test(variant, dataset(stream()))
    before = copy.deepcopy(model.train(training).state_dict())

    first, second = (model.score(*some_queries(shard)) for _ in range(2))

    assert torch.equal(first, second)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


@every_model
@pytest.mark.parametrize("features", [0, 9])  # 9 is wider than the model
def test_a_score_does_not_depend_on_its_batch(variant, features):
    model, shard = model_before_test(variant, dataset(stream(features=features)))
    past, queries = some_queries(shard)

    with torch.no_grad():
        together = model.score(past, queries)
        for row in range(len(together)):
            rows = slice(row, row + 1)
            one = Queries(
                queries.src[rows],
                queries.rel[rows],
                queries.time[rows],
                queries.candidates[rows, :1],
            )
            assert model.score(past.select(rows), one).item() == pytest.approx(
                together[row, 0].item(), abs=1e-5
            )


@every_model
def test_a_seed_reproduces_bit_for_bit(variant):
    config = MODELS[VARIANTS[variant][0]].config
    noisy = {"dropout": 0.3} if "dropout" in config.model_fields else {}

    first, again, other = (
        predict(small_spec(variant, seed, **noisy), dataset(stream())).score for seed in (3, 3, 4)
    )

    assert np.array_equal(first, again)
    assert np.array_equal(first, other) != config.seeded


@every_model
def test_a_checkpoint_gives_back_the_value_that_selected_it(variant):
    spec, data = small_spec(variant), dataset(stream())

    assert measure(predict(spec, data, "val"), "ap") == trained(spec, data).training.validation


@every_model
def test_the_catalogue_knows_which_models_count(variant):
    model, shard = model_before_test(variant, dataset(stream()))
    past, queries = some_queries(shard)

    tally = model.tally(past, queries.src, queries.rel, queries.time)

    assert (tally is not None) == MODELS[VARIANTS[variant][0]].counts


@every_model
def test_no_model_beats_chance_on_noise(variant):
    # 400 events a timestamp, each row twice, and each timestamp spans several optimiser steps.
    rows = random_rows(0, events=6000, nodes=150, times=30)
    twice = {key: np.concatenate([column, column]) for key, column in rows.items()}
    steps = {"batch_size": 100} if "batch_size" in small_spec(variant).params else {}

    predictions = predict(
        small_spec(variant, **steps), dataset_of(twice, 150, (16, 20)), negatives=Negatives(count=5)
    )

    assert measure(predictions, "auroc") == pytest.approx(0.5, abs=0.025)  # 3.5 standard errors
