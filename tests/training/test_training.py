import copy
import gc
import io
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.support import ALL, small_spec
from tgsweep.checks.harness import dataset_of, predict, random_rows, stepper_of, trained
from tgsweep.data.loading import load
from tgsweep.data.negatives.pools import Facts
from tgsweep.data.shards import Shard
from tgsweep.data.sources import Conversations
from tgsweep.evaluation.metrics import measure
from tgsweep.evaluation.steps import run_to_end
from tgsweep.graph.events import Span
from tgsweep.graph.history import History
from tgsweep.graph.queries import Queries
from tgsweep.models import base
from tgsweep.models.catalog import MODELS
from tgsweep.models.configs import PairwiseConfig
from tgsweep.models.layers import sharing
from tgsweep.models.layers.basic import Dropout
from tgsweep.models.layers.pooling import _Pool
from tgsweep.training.adam import Adam
from tgsweep.training.own_loss import OwnLossTrainer
from tgsweep.training.pairwise import PairwiseTrainer
from tgsweep.trial import run
from tgsweep.trial.run import build_model
from tgsweep.trial.spec import Job

# The forecasters, which have losses of their own, are in test_forecasters.
TRAINED = [name for name, entry in MODELS.items() if issubclass(entry.config, PairwiseConfig)]


def noise():
    return dataset_of(random_rows(0, 500, nodes=20), 20)


def loaded(checkpoint):
    return torch.load(io.BytesIO(checkpoint), weights_only=True)


@pytest.mark.parametrize("name", TRAINED)
def test_every_trained_model_learns_a_real_signal(name):
    # The static model needs nodes that stay, and the others need bursts.
    lasting = {"active_share": 1, "loyalty": 0.95, "nodes": 40} if name == "static" else {}
    source = Conversations(
        generator="conversations", events=1500, duration=5000, pause=3, **lasting
    )

    rate = {"lr": 3e-3} if name == "tcl" else {}  # at 0.01, rounding decides whether it learns
    spec = small_spec(name, epochs=4, batch_size=30, width=16, **rate)

    predictions = predict(spec, load(source, 0))

    assert measure(predictions, "auroc") > (0.6 if name == "dyrep" else 0.7)  # it sees no age


@pytest.mark.parametrize("name", ["jodie", "dyrep", "tgn"])
def test_memory_stays_before_a_timestamp_that_spans_many_steps(name):
    shard = Shard.build(dataset_of(random_rows(0, 1500, times=10), split=(8, 9)))
    model = build_model(small_spec(name), shard)
    score, lags = model.score, []

    def watched(past, queries):
        held = model.memory.updated[model.memory.pending]
        lags.extend([int(queries.time.min() - held.max())] if len(held) else [])
        return score(past, queries)

    model.score = watched
    run_to_end(PairwiseTrainer(model, model.config, shard, 0).epoch())

    assert len(lags) > 40
    assert set(lags) == {1}


def test_jodie_copes_with_equal_gaps():
    nodes = np.tile(np.arange(6), 10)
    rows = {"src": nodes, "dst": (nodes + 1) % 6, "time": np.repeat(np.arange(10), 6)}

    predictions = predict(small_spec("jodie"), dataset_of(rows, 6, (1, 8)))  # every gap is 0

    assert np.isfinite(predictions.score).all()


@pytest.mark.parametrize("name", TRAINED)
def test_accumulating_over_blocks_gives_the_same_gradient(name, monkeypatch):
    def gradients():
        shard = Shard.build(noise())
        model = build_model(small_spec(name, negative_ratio=6, batch_size=40), shard)
        calls, score = [], model.score
        model.score = lambda past, queries: calls.append(queries) or score(past, queries)
        trainer = PairwiseTrainer(model, model.config.model_copy(update={"lr": 0.0}), shard, 0)
        epoch = trainer.epoch()
        next(epoch), next(epoch)
        largest = max(each.candidates.numel() for each in calls)
        return [each.grad for each in model.parameters()], largest, model.floats_per_pair

    whole, pairs, floats = gradients()
    monkeypatch.setattr(base, "ACTIVATION_FLOATS", 4 * floats)
    blocked, fewer, _ = gradients()

    assert fewer <= 4 < 7 < pairs
    torch.testing.assert_close(blocked, whole, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("stop_on", ["validation", "loss"])
def test_training_stops_after_its_patience_and_keeps_the_best_epoch(stop_on):
    spec = small_spec("tgn", epochs=60, patience=2, tolerance=0, lr=0.05, stop_on=stop_on)

    outcome = trained(spec, noise())

    training = outcome.training
    values = [-each.loss if stop_on == "loss" else each.validation for each in training.curve]
    assert training.best_epoch == np.argmax(values) + 1 == len(values) - 2
    assert measure(predict(spec, noise(), "val"), "ap") == training.validation
    only_that_long = spec.model_copy(
        update={"params": spec.params | {"epochs": training.best_epoch}}
    )
    assert trained(only_that_long, noise()).checkpoint == outcome.checkpoint


@pytest.mark.parametrize("variant", ["tgn", "jodie", "tgat-uniform", "dygformer"])
def test_a_paused_trial_goes_on_bit_for_bit(variant):
    spec = small_spec(variant, epochs=4, dropout=0.2)
    job, pauses = Job(spec, seconds=0), 0

    while (outcome := run_to_end(stepper_of(job, noise()))).training.validation is None:
        job, pauses = replace(job, checkpoint=outcome.checkpoint), pauses + 1

    undisturbed = trained(spec, noise())
    assert pauses == 3
    assert outcome.training.curve == undisturbed.training.curve
    torch.testing.assert_close(
        loaded(outcome.checkpoint), loaded(undisturbed.checkpoint), atol=0, rtol=0
    )


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    layer, ones = Dropout(rate), torch.ones(100_001, 4)

    dropped = layer(ones)

    assert (dropped == 0).float().mean(0) == pytest.approx([rate] * 4, abs=0.006)
    assert dropped.mean() == pytest.approx(1, abs=0.006)
    assert (torch.corrcoef(dropped.T) - torch.eye(4)).abs().max() < 0.015
    assert torch.equal(layer.eval()(ones), ones)


def test_the_pooling_gradient_under_dropout():
    torch.manual_seed(0)
    probe, *slots = (
        torch.randn(shape, dtype=torch.float64, requires_grad=True)
        for shape in [(3, 2, 5), (3, 4, 2), (3, 4, 3)]
    )
    valid = torch.tensor([[1, 1, 1, 1], [0, 0, 1, 1], [0, 0, 0, 0]]).bool()[:, None]
    kept = torch.randint(2, (3, 2, 4)).double() * 2

    assert torch.autograd.gradcheck(lambda p, *s: _Pool.apply(p, valid, kept, *s), (probe, *slots))


def test_a_finished_job_frees_its_model_without_the_garbage_collector(monkeypatch):
    built, spec = [], small_spec("tgn")
    trained(spec, noise())  # the first optimiser imports modules, which holds on to frames

    def watched(*arguments):
        model = build_model(*arguments)
        built.extend(map(weakref.ref, [model, *model.parameters()]))
        return model

    monkeypatch.setattr(run, "build_model", watched)
    gc.disable()
    try:
        predict(spec, noise(), negatives=ALL)
        alive = [each for each in built if each() is not None]
    finally:
        gc.enable()

    assert built
    assert not alive


def test_adam_is_pytorch_s_and_goes_on_from_its_state():
    torch.manual_seed(0)
    ours = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Linear(4, 1))
    theirs, inputs = copy.deepcopy(ours), torch.randn(6, 5, 3)
    optimizers = [
        Adam(ours.parameters(), 0.1, 0.01, capturable=False),
        torch.optim.Adam(theirs.parameters(), 0.1, weight_decay=0.01, fused=True),
    ]

    for step, batch in enumerate(inputs):
        for model, optimizer in zip((ours, theirs), optimizers, strict=True):
            optimizer.zero_grad()
            (model if step % 2 else model[0])(batch).square().sum().backward()
            optimizer.step()
        if step == 3:  # as a checkpoint of format 1 has it
            optimizers[0].load_state_dict(optimizers[1].state_dict())

    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("name", ["tcl", "dygformer", "cawn"])
def test_sequences_in_groups_give_the_scores_and_gradients_of_one_batch(name, monkeypatch):
    shard = Shard.build(dataset_of(random_rows(0, nodes=30), 30))
    asked = Facts.of(shard.index, Span(20, 80))  # early, where histories differ in length
    queries = Queries(
        asked.src, asked.rel, asked.time, torch.stack([asked.dst, asked.dst.flip(0)], 1)
    )
    found = []
    for floats in (10**9, 200):
        monkeypatch.setattr(sharing, "GROUP_FLOATS", floats)
        model = run.build_model(small_spec(name), shard)
        scores = model.score(History(shard.index, asked.time), queries)
        scores.square().sum().backward()
        found.append([scores, *(each.grad for each in model.parameters())])

    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-4)


def test_drawn_events_favour_the_late_and_change_with_the_epoch():
    shard = Shard.build(dataset_of(random_rows(0, events=3000)))
    model = run.build_model(small_spec("signalrank", epoch_steps=10, batch_size=100), shard)
    trainer, size = OwnLossTrainer(model, model.config, shard, 0), shard.spans["train"].stop
    drawn = []
    trainer.step = drawn.append

    for _ in range(2):
        run_to_end(trainer.epoch())

    first, second = torch.cat(drawn).view(2, -1)
    quarters = (first * 4 // size).bincount()
    assert quarters.tolist() == pytest.approx([62.5, 187.5, 312.5, 437.5], abs=2)
    assert set(first.tolist()) != set(second.tolist())
