"""How the forecasters train, select and share work, beyond the contract and the stored outputs."""

import copy
import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from tests.support import ALL, VARIANTS, fitted, generated, knowledge_graph, small_spec
from tgsweep.checks.harness import dataset_of, predict, state_of, trained
from tgsweep.data.dataset import Dataset
from tgsweep.data.shards import EvalSet, Shard
from tgsweep.evaluation.metrics import measure, per_query
from tgsweep.evaluation.protocol import Validation
from tgsweep.evaluation.replay import Replay
from tgsweep.evaluation.steps import eager_pass, revealed_span, run_to_end
from tgsweep.graph.events import Events, Span
from tgsweep.models.base import Model
from tgsweep.models.layers.basic import Dropout, unit
from tgsweep.models.tkg import dimnet
from tgsweep.models.tkg.decoder import ConvTransE
from tgsweep.models.tkg.recurrency import ALPHAS, DECAYS, grids
from tgsweep.training.loop import train
from tgsweep.training.own_loss import OwnLossTrainer

RANKING = Validation(metric="mrr", negatives=ALL)
NEURAL = ["regcn", "timetraveler", "dimnet", "cogntke"]
TINY = {"entities": 60, "relations": 2, "timestamps": 40, "facts": 20}


@pytest.mark.parametrize("name", [*NEURAL, "tlogic"])
def test_each_learns_communities_and_nothing_from_null_data(name):
    params = {"width": 16, "epochs": 5} if name in NEURAL else {}
    params |= {"epochs": 20, "history": 1, "layers": 1} if name in ("regcn", "dimnet") else {}
    params |= {"batch_size": 64} if name in ("timetraveler", "cogntke") else {}
    spec = small_spec(name, 0, RANKING, **params)

    def above_chance(data):
        specs = (spec, small_spec("random"))
        mrr, chance = (measure(predict(each, data, negatives=ALL), "mrr") for each in specs)
        return mrr - chance

    assert above_chance(generated("homophily", classes=12, **TINY)) > 0.2
    assert above_chance(generated("null", **TINY)) < 0.03  # 3 standard errors


@pytest.mark.parametrize("name", NEURAL)
def test_a_paused_trial_ends_as_an_undisturbed_one(name):
    data = knowledge_graph(events=120)
    model, shard = fitted(name, data)
    arguments = (shard, EvalSet.build(shard, "val", ALL), RANKING, 0, eager_pass)
    whole = run_to_end(train(model, *arguments))

    _, paused = run_to_end(train(fitted(name, data)[0], *arguments, seconds=0))
    resumed = run_to_end(train(fitted(name, data)[0], *arguments, paused))

    assert resumed[0].curve == whole[0].curve


@pytest.mark.parametrize(
    ("name", "skipped", "in_order"),
    [("regcn", 1, False), ("dimnet", 1, False), ("cogntke", 3, True), ("timetraveler", 0, False)],
)
def test_an_epoch_asks_every_training_fact_once_in_its_model_s_order(name, skipped, in_order):
    data = knowledge_graph()
    model, shard = fitted(name, data)
    trainer, batches = OwnLossTrainer(model, model.config, shard, 0), []
    trainer.step = lambda events: batches.append(events.tolist())

    epochs = []
    for _ in range(2):
        run_to_end(trainer.epoch())
        epochs.append([event for batch in batches for event in batch])
        times = [set(data.events.time[batch]) for batch in batches]
        batches.clear()

    assert sorted(epochs[0]) == list(range(*data.events.time.searchsorted([skipped, 28])))
    assert (epochs[0] == epochs[1] == sorted(epochs[0])) == in_order == (epochs[0] == epochs[1])
    assert all(len(each) == 1 for each in times) == (name != "timetraveler")
    assert (len(times) == 28 - skipped) == (name in ("regcn", "dimnet"))


def test_only_the_released_dimnet_lets_a_query_see_the_others_at_its_time():
    data = knowledge_graph(nodes=20)

    def others_matter(second_pass):
        model, shard = fitted("dimnet", data, second_pass=second_pass)
        eval_set = EvalSet.build(shard, "test", ALL)
        halved = {name: column[::2].clone() for name, column in vars(eval_set.facts).items()}
        half = replace(eval_set, facts=replace(eval_set.facts, **halved))
        replays = (Replay(model, shard, each) for each in (eval_set, half))
        whole, part = (run_to_end(each.run())["time-aware"].score for each in replays)
        return not np.allclose(whole[::2], part, atol=1e-5)

    assert others_matter("batch")
    assert not others_matter("query")


def test_the_decoder_trains_as_its_plain_layers_would():
    torch.manual_seed(0)
    ours, inputs = ConvTransE(6, dropout=0).double(), torch.randn(2, 9, 6).double()
    plain = copy.deepcopy(ours)
    layers = (plain.input_norm, nn.ZeroPad1d(1), plain.conv, plain.conv_norm, nn.ReLU())
    layers += (nn.Flatten(), plain.output, plain.output_norm, nn.ReLU())

    outputs = ours(*inputs), nn.Sequential(*layers)(inputs.transpose(0, 1))
    for output in outputs:
        (output * inputs[0]).sum().backward()

    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*([each.grad for each in m.parameters()] for m in (ours, plain)))
    torch.testing.assert_close(ours.conv_norm.running_var, plain.conv_norm.running_var)
    torch.testing.assert_close(ours.conv_norm.running_mean, plain.conv_norm.running_mean)


def test_fused_layers_have_the_gradients_of_their_parts():
    rows = torch.randn(50, 8, dtype=torch.float64, requires_grad=True)

    def dropped(fused):
        torch.manual_seed(0)
        output = Dropout(0.3).after_relu(rows.clone()) if fused else Dropout(0.3)(rows.relu())
        return output, torch.autograd.grad(output.square().sum(), rows)

    torch.testing.assert_close(dropped(True), dropped(False))
    assert torch.autograd.gradcheck(unit, rows)


def test_regcn_s_static_graph_starts_entities_from_the_words_of_their_names():
    data = knowledge_graph(nodes=5)
    names = np.array(["Army_(Peru)", "Army (Peru)", "Army_(Chad)", "Peru", "Chad"], object)
    data = replace(data, stream=replace(data.stream, labels=names))
    options = {"static_graph": True, "bases": 4, "relation_loss": True}
    model, shard = fitted("regcn", data, **options)

    start = model.names(shard.index.name_words)
    learned = torch.load(io.BytesIO(trained(small_spec("regcn", **options), data).checkpoint))

    words = [[0, 1, -1], [0, 1, -1], [0, 2, -1], [-1, -1, 1], [-1, -1, 2]]
    assert data.stream.name_words.tolist() == words
    army, peru = (model.names.words[i] @ torch.block_diag(*model.names.blocks[i]) for i in (0, 1))
    torch.testing.assert_close(start[1], nn.functional.leaky_relu((army + peru) / 2, 11 / 48))
    assert not any(torch.equal(learned[name], each) for name, each in model.named_parameters())


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("history", ["online", "frozen"])
def test_recurrency_s_counts_equal_scoring_every_node(seed, history, monkeypatch):
    random = np.random.default_rng(seed)
    params = {"decay": random.choice(DECAYS), "alpha": random.choice([0, 0.5, 0.99999, 1])}
    size = int(random.choice([60, 2000]))
    data = knowledge_graph(seed, nodes=40, relations=3, events=size, step=7)
    model, shard = fitted("recurrency", data, window=[None, 4][seed % 2], **params)

    def ranks():
        filters, eval_set = ["time-aware", "static", "raw"], EvalSet.build(shard, "test", ALL)
        found = run_to_end(Replay(model, shard, eval_set, history, filters).run()).values()
        return [(each.above, each.tied, each.rivals) for each in found]

    counted = ranks()
    monkeypatch.setattr(type(model), "tally", Model.tally)

    assert np.array_equal(counted, ranks())


def test_recurrency_selects_for_each_relation_on_validation():
    events = generated("recurrence", strength=7, decay=0.6, **TINY | {"relations": 3}).events
    kept = (events.rel % 3 < 2) | (events.time < 29)  # the third relation has no validation query
    data = generated("null", **TINY | {"relations": 3})
    columns = (events.src, events.dst, events.time, events.rel)
    fewer = Events.from_rows(*(column[kept] for column in columns))
    data = replace(data, stream=replace(data.stream, events=fewer))
    shard = Shard.build(data)

    def mrr(rel, **params):
        model, _ = fitted("recurrency", data, **params)
        replay = Replay(model, shard, EvalSet.build(shard, "val", ALL))
        found = run_to_end(replay.run())["time-aware"]
        return per_query("mrr", found.above, found.tied, "expected")[found.rel == rel].mean()

    chosen = torch.load(io.BytesIO(trained(small_spec("recurrency", 0, RANKING), data).checkpoint))

    for rel in (0, 4):
        decay = max(DECAYS, key=lambda each: mrr(rel, decay=each, alpha=1))
        alpha = max(ALPHAS, key=lambda each: mrr(rel, decay=decay, alpha=each))
        assert (chosen["decay"][rel], chosen["alpha"][rel]) == (decay, alpha)
    assert (chosen["decay"][2], chosen["alpha"][2]) == (0.1, 0.99999)
    assert len(set(chosen["decay"].tolist())) > 2


def conversations(ticks):
    """Sources stay with a partner for a while, among popular strangers. Each event has its own
    timestamp, with `ticks` to choose from."""
    random, size = np.random.default_rng(0), 600
    src, partner, dst = random.integers(20, size=size), np.arange(20), []
    for node in src:
        if random.random() < 0.3:
            partner[node] = 20 * random.random() ** 3
        dst.append(partner[node])
    time = np.arange(size) * ticks + random.integers(max(1, ticks // 100), size=size)
    return dataset_of({"src": src, "dst": dst, "time": time}, 20, (400 * ticks, 500 * ticks))


def test_recurrency_is_as_good_with_finer_timestamps():
    spec = small_spec("recurrency", 0, RANKING)

    coarse, fine = (
        measure(predict(spec, conversations(ticks), negatives=ALL), "mrr") for ticks in (1, 10**6)
    )

    assert coarse > 0.7
    assert fine == pytest.approx(coarse, abs=0.005)


def test_recurrency_keeps_the_alpha_that_validation_chose():
    model, _ = fitted("recurrency", knowledge_graph())

    model.tune(lambda: model.alpha.clone())

    assert (model.alpha == 1).all()


def test_recurrency_s_grids_are_the_paper_s_until_a_stream_outlasts_them():
    decays, alphas = grids(3e6)

    assert grids(10_000) == (list(DECAYS), list(ALPHAS))
    assert decays[:2] == [0, 1e-7]
    assert alphas[-2:] == [1 - 1e-8, 1]


def test_recurrency_reads_a_checkpoint_without_a_unit_in_steps():
    data = conversations(1000)
    state = state_of(trained(small_spec("recurrency", select=False, decay=1e-4), data))
    del state["unit"]
    model, _ = fitted("recurrency", data)
    assert model.unit > 900

    model.load_state_dict(state)

    assert model.unit == 1


@pytest.mark.parametrize(
    "variant",
    [each for each in VARIANTS if each.startswith(("recurrency", "tlogic", "regcn", "cogn"))],
)
def test_the_length_of_a_time_step_changes_no_score(variant):
    data = knowledge_graph(events=150)
    stretched = replace(data.stream, events=replace(data.events, time=24 * data.events.time))

    spec, both = small_spec(variant, 0, RANKING), (data, Dataset(stretched, 24 * 28, 24 * 34))
    days, hours = (predict(spec, each, negatives=ALL, history="frozen") for each in both)

    np.testing.assert_allclose(days.score, hours.score, rtol=1e-9)


def test_recurrency_s_window_may_hold_nothing_of_a_relation_at_large_times():
    data = knowledge_graph(events=40, relations=5)
    late = replace(data.stream, events=replace(data.events, time=data.events.time + 10**9))

    spec, later = small_spec("recurrency-window", window=2), Dataset(late, 28 + 10**9, 34 + 10**9)
    early, shifted = (predict(spec, each, negatives=ALL).score for each in (data, later))

    assert np.array_equal(early, shifted)


def test_dimnet_s_gradient_is_the_same_when_its_second_pass_is_not_kept(monkeypatch):
    def gradients():
        model, shard = fitted("dimnet", knowledge_graph(), dropout=0.0)
        batch = revealed_span(shard.index, Span(*shard.host_time.searchsorted([9, 10])))
        next(model.train().loss(batch)).backward()
        return [each.grad for each in model.parameters()]

    kept = gradients()
    monkeypatch.setattr(dimnet, "_GUESSES_KEPT", 0)
    monkeypatch.setattr(dimnet, "_GUESSES_PER_BLOCK", 12)

    torch.testing.assert_close(gradients(), kept, atol=1e-4, rtol=1e-3)
