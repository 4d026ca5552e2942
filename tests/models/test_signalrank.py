"""SignalRank's lookups against brute force, and what its probabilities mean."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.support import ALL, fitted, generated, knowledge_graph, listed, small_spec
from tgsweep.checks.harness import dataset_of, predict, random_rows, stepper_of, trained
from tgsweep.data.shards import EvalSet, Shard
from tgsweep.evaluation.calibration import calibrate
from tgsweep.evaluation.metrics import measure
from tgsweep.evaluation.protocol import EvalProtocol
from tgsweep.evaluation.replay import Replay
from tgsweep.evaluation.steps import run_to_end
from tgsweep.graph.history import History
from tgsweep.graph.queries import Queries
from tgsweep.models.base import Model
from tgsweep.models.signalrank import model as signalrank
from tgsweep.models.signalrank import sampling, walks
from tgsweep.trial.spec import Job

SCALES = (1.0, 2.0, 5.0, 10.0, 30.0, 100.0)


def everyone(shard, time, rel=0):
    nodes = torch.arange(shard.index.graph.nodes)
    times = torch.full_like(nodes, time)
    queries = Queries(nodes, nodes * 0 + rel, times, nodes.expand(len(nodes), -1))
    return History(shard.index, times), queries


@pytest.mark.parametrize("seed", range(3))
def test_traces_equal_sums_over_the_strict_past(seed):
    data = knowledge_graph(seed, step=3)
    facts, random = np.array(listed(data.events)), np.random.default_rng(seed)
    asked = np.c_[random.integers([12, 4, 12], size=(40, 3)), random.integers(130, size=40)]
    src, rel, dst, time = torch.tensor(asked).T.contiguous()
    past = History(Shard.build(data).index, time).fact_stats(SCALES)

    for columns in ([0], [1], [1, 2], [0, 1, 2]):
        values = {("src", "rel", "dst")[at]: (src, rel, dst)[at] for at in columns}
        trace, new, lags = past.of(**values), past.of(True, **values), past.by_lag(3, **values)
        for row, query in enumerate(asked):
            before = facts[facts[:, 3] < query[3]]
            times = before[(before[:, columns] == query[columns]).all(1), 3]
            latest = [*np.unique(before[:, 3])[::-1], -1, -1, -1][:3]
            decayed = np.exp((times - query[3])[:, None] / np.array(SCALES)).sum(0)
            assert trace.count[row] == len(times)
            assert trace.age[row] == query[3] - times.astype(float).max(initial=-np.inf)
            assert trace.decayed[row].numpy() == pytest.approx(decayed, rel=1e-4, abs=1e-9)
            firsts = np.array(list({tuple(f[:3]): f for f in before[::-1]}.values())).reshape(-1, 4)
            begun = firsts[(firsts[:, columns] == query[columns]).all(1), 3]
            assert new.count[row] == len(begun)
            assert new.age[row] == query[3] - begun.astype(float).max(initial=-np.inf)
            assert lags[row].tolist() == [(times == each).sum() for each in latest]
    met = past.triples_from(src, 999)
    assert set(zip(met.row.tolist(), met.rel.tolist(), met.dst.tolist(), strict=True)) == {
        (row, r, o) for row, q in enumerate(asked) for s, r, o, t in facts if s == q[0] and t < q[3]
    }


def test_a_hub_lists_its_newest_partners_and_its_latest_alone():
    # Node 0 meets node t at time t, and then goes back to nodes 1 and 2.
    dst = np.array([*range(1, 40), 1, 2, 1])
    rows = {"src": dst * 0, "dst": dst, "time": np.arange(1, len(dst) + 1)}
    times = torch.tensor([5, 20, 43])
    past = History(Shard.build(dataset_of(rows, 40)).index, times).fact_stats(SCALES)

    met = past.triples_from(times * 0, 4)

    partners = [met.dst[met.row == row].tolist() for row in range(3)]
    assert partners == [[1, 2, 3, 4], [15, 16, 17, 18, 19], [1, 2, 35, 36, 37, 38, 39]]
    assert met.stat.count[met.row == 2][:2].tolist() == [3, 2]  # over all their past


def test_unpruned_walks_equal_powers_of_the_transition_matrix(monkeypatch):
    monkeypatch.setattr(walks, "_FAINT", 0)
    data = dataset_of({key: column[:25] for key, column in random_rows(0).items()})
    past, queries = everyone(Shard.build(data), 30)
    traces, weights = past.fact_stats(SCALES), np.zeros((walks.WALK_KINDS, 12, 12))
    events = [(src, dst, 30 - time) for src, _, dst, time in listed(data.events) if time < 30]
    first, ages = weights.copy(), {}
    for src, dst, age in events:
        within = -((age / SCALES[-1] / np.array(walks._WINDOWS)) ** 6)
        for turned, pair in enumerate([(src, dst), (dst, src)]):
            weights[:, *pair] += np.exp([*(-age / np.array(SCALES[2:])), *within])
            ages[turned, *pair] = np.exp(within)
    first[:4] = weights[:4]
    for (_, *pair), weight in ages.items():  # a first hop's windows see a triple's latest fact
        first[4:, *pair] += weight
    first, step = (w / (w.sum(2, keepdims=True) + walks._STOPPING) for w in (first, weights))
    met = traces.triples_from(queries.src, 999)

    for further, found in enumerate(walks.walk(traces, met, 12, 4, 12, 99), 1):
        dense = np.zeros_like(step)
        dense[:, found.row, found.node] = found.prob.T
        assert dense == pytest.approx(first @ np.linalg.matrix_power(step, further), abs=1e-5)
    [pruned] = walks.walk(traces, met, 12, 2, 3, 99)
    assert pruned.row.bincount().max() == 3


@pytest.mark.parametrize("time", [0, 20])
def test_a_samples_sum_is_right_on_average_and_steadier_than_an_even_ones(time):
    rows = random_rows(0, events=2000, nodes=400)
    rows["dst"] = np.random.default_rng(0).zipf(1.5, 2000) % 400
    weight = torch.tensor(np.bincount(rows["dst"], minlength=400) + 0.1).float()
    lots = torch.arange(400)
    past = History(Shard.build(dataset_of(rows, 400)).index, lots * 0 + time).fact_stats(SCALES)

    drawn = sampling.sample(past, lots * 0, range(400), lots, 1)

    sums = drawn.log_sum(weight[drawn.nodes].log(), drawn.nodes == 7).exp()
    whole = weight.sum() - weight[7]
    assert sums.mean() / whole == pytest.approx(1, abs=0.01)
    assert (sums.std() / whole < 0.2) == (time > 0)  # with no past, the sample is an even one


def test_expected_events_add_up_to_the_last_timestamps_however_the_graph_grows():
    random = np.random.default_rng(0)
    time = np.repeat(np.arange(40), [20] * 34 + [200] * 6)
    src, dst = random.zipf(1.3, (2, len(time))) % 300
    data = dataset_of({"src": src, "dst": dst, "time": time}, 300)
    model, shard = fitted("signalrank", data, replace="both")

    with torch.no_grad():
        scores = (model.score(*everyone(shard, t)) for t in (34, 37))
        totals = [each.double().sigmoid().atanh().sum() for each in scores]

    assert totals == pytest.approx([20, 200], rel=0.15)


def test_on_few_timestamps_of_noise_no_source_becomes_all_but_impossible():
    data = dataset_of(random_rows(0, events=600, nodes=150, times=6), 150, (4, 5))
    steps = {"epochs": 1, "epoch_steps": 100, "batch_size": 32, "lr": 0.04, "width": 32}
    spec = small_spec("signalrank", **steps, hops=2, replace="both")

    found = predict(spec, data)

    assert found.score.mean() > np.log(100 / 150**2) - 1


def test_a_querys_chances_add_up_to_one_less_the_unused_prior():
    model, shard = fitted("signalrank", knowledge_graph(events=40))

    with torch.no_grad():
        totals = model.score(*everyone(shard, 35, rel=1)).sigmoid().atanh().sum(1)

    assert ((totals > 0.9499) & (totals < 1)).all()


def test_a_few_candidates_get_the_scores_that_they_have_among_all():
    rows = random_rows(0, events=3000, nodes=400, times=40)
    model, shard = fitted("signalrank", dataset_of(rows, 400))
    past, queries = everyone(shard, 35)
    few = torch.randint(400, (400, 3), generator=torch.Generator().manual_seed(0))

    with torch.no_grad():
        columns = (each[:30] for each in vars(replace(queries, candidates=few)).values())
        some = model.score(past.select(slice(30)), Queries(*columns))
        whole = model.score(past, queries)

    torch.testing.assert_close(some, whole.gather(1, few)[:30])


@pytest.mark.parametrize(
    ("options", "params"),
    [({}, {}), ({"first_destination": 100}, {"replace": "both"}), ({"relations": 3}, {"hops": 2})],
)
def test_shortlists_give_the_ranks_of_scoring_every_node(options, params, monkeypatch):
    monkeypatch.setattr(signalrank, "_FLOATS", 1000)  # several shortlists in a step
    monkeypatch.setattr(signalrank, "_ROWS", 16)
    rows = random_rows(0, events=700, nodes=400, relations=options.get("relations", 1))
    rows |= {"src": rows["src"] % 100, "dst": 100 + rows["dst"] % 300}
    rows["time"][:5] = 39  # a query with several answers
    rows["src"][:5] = 0
    model, shard = fitted("signalrank", dataset_of(rows, 400, **options), **params)
    eval_set, filters = EvalSet.build(shard, "test", ALL), ("time-aware", "static", "raw")

    short = run_to_end(Replay(model, shard, eval_set, filters=filters).run())
    assert model.lists
    monkeypatch.setattr(type(model), "shortlists", Model.shortlists)
    dense = run_to_end(Replay(model, shard, eval_set, filters=filters).run())

    assert dense["raw"].tied.max() > 10  # nodes without a past
    for name in filters:
        np.testing.assert_equal(vars(short[name]), vars(dense[name]))


def test_it_finds_communities_by_walking():
    data = generated("homophily", entities=800, classes=80, facts=20, timestamps=40)
    steps = {"epochs": 1, "epoch_steps": 40, "batch_size": 64, "lr": 0.03}

    specs = (small_spec("signalrank", **steps, without=each) for each in (None, "walks"))
    full, blind = (measure(predict(spec, data, negatives=ALL), "mrr") for spec in specs)

    assert full > 1.2 * blind


def test_adapting_follows_a_change_of_rule_unless_history_is_frozen():
    # Sources answer whoever wrote to them last, until the test split, where they write again.
    random, events = np.random.default_rng(0), []
    for time in range(0, 120, 2):
        src, dst = random.permutation(200).reshape(2, -1)[:, :60]
        following = (dst, src) if time < 60 else (src, dst)
        events += [(src, dst, src * 0 + time), (*following, src * 0 + time + 1)]
    rows = dict(zip(("src", "dst", "time"), np.concatenate(events, 1), strict=True))
    data = dataset_of(rows, 200, (56, 60))

    def mrr(adapt, history="online"):
        spec = small_spec("signalrank", epochs=1, epoch_steps=30, hops=2, lr=0.05, adapt=adapt)
        found = predict(spec, data, negatives=ALL, history=history)
        return measure(found.select(found.time == 119), "mrr")  # an even time is noise

    assert mrr(True) > mrr(False) + 0.2
    assert mrr(True, "frozen") < 0.1


def test_calibration_moves_its_probabilities_to_the_sampled_mix():
    data = generated("homophily", entities=200, classes=20, facts=12, timestamps=40)
    spec = small_spec("signalrank", epochs=1, epoch_steps=40, batch_size=64, lr=0.03, hops=2)
    job = Job(spec, (EvalProtocol(split="test"),), trained(spec, data).checkpoint, latencies=False)
    [(evaluation, found)] = run_to_end(stepper_of(job, data)).evaluations

    moved, raw = (calibrate(found, "logit", each) for each in ((evaluation.prevalence, 0.5), None))

    assert evaluation.prevalence == 1 / 200
    assert moved.brier < raw.brier / 2
    excess = sum(each.pairs * (each.predicted - each.observed) for each in moved.bins)
    assert excess / (2 * len(found)) == pytest.approx(0, abs=0.1)


def test_a_checkpoint_has_adapted_to_nothing():
    outcome = trained(small_spec("signalrank-adapting"), knowledge_graph())

    assert torch.load(io.BytesIO(outcome.checkpoint), weights_only=True)["adapter.updates"] == 0
