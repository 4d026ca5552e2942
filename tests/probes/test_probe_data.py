"""The probes' graphs and training negatives against the paper's description, and their
measurements against direct computation."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from tests.support import CAPTURABLE, fitted, knowledge_graph, listed, small_spec
from tests.training.test_capture import record, train_with
from tgsweep.checks.harness import dataset_of, random_rows
from tgsweep.data.negatives.probe_variants import PROBE_SAMPLERS
from tgsweep.data.sampling_config import ProbeTraining
from tgsweep.data.shards import EvalSet, Shard
from tgsweep.errors import InputError
from tgsweep.evaluation.replay import Replay, observe_split
from tgsweep.evaluation.steps import eager_pass, run_to_end
from tgsweep.graph.events import ordered_pair
from tgsweep.models import base
from tgsweep.probes.catalog import NEGATIVES, PROBES
from tgsweep.probes.direction import with_variant
from tgsweep.probes.graphs import Graph
from tgsweep.probes.groups import Groups
from tgsweep.probes.homophily import _Leaders
from tgsweep.probes.recency import disjoint
from tgsweep.probes.scorer import ProbeScorer
from tgsweep.training.capture import CapturedPasses
from tgsweep.training.pairwise import PairwiseTrainer


def cases(name, graphs=(), **options):
    return list(PROBES[name].model_validate({"name": name, **options}).cases(graphs))


def snapshots(data, split=None):
    by_time = {}
    for src, _, dst, time in listed(data.events)[data.span(split).rows if split else slice(None)]:
        by_time.setdefault(time, set()).add((data.stream.labels[src], data.stream.labels[dst]))
    return list(by_time.values())


@pytest.fixture(scope="module")
def graph():
    return Graph.stand_in()


def test_a_stream_is_cut_into_30_steps_unless_it_has_few_or_a_width():
    def steps(times, width=None):
        rows = random_rows(0, events=5000, times=times)
        return len(Graph("g", None, dataset_of(rows).stream, width).snapshots)

    assert (steps(3000), steps(3000, 500), steps(60)) == (31, 7, 60)  # step 0 is the first instant


def test_a_knowledge_graph_loses_its_relations_and_inverses():
    data = knowledge_graph()

    plain = Graph("g", None, data.stream, None).stream

    assert sorted(listed(plain.events)) == sorted(
        (s, 0, o, t) for s, r, o, t in listed(data.events) if r < 2
    )


def test_granularity_s_variants_share_one_split(graph):
    data = {case.variant: case.build() for case in cases("granularity", [graph])}

    for split in ("train", "val", "test"):
        pairs = {
            name: sorted(each[:3] for each in listed(d.events)[d.span(split).rows])
            for name, d in data.items()
        }
        assert pairs["continuous"] == pairs["discrete"] == pairs["flat"]
        assert pairs["flat, deduplicated"] == sorted(set(pairs["flat"]))
        assert (
            len(pairs["flat, deduplicated"])
            < len(pairs["discrete, deduplicated"])
            < len(pairs["flat"])
        )
    assert [len(snapshots(data["discrete"], split)) for split in ("train", "val", "test")] == [
        21,
        5,
        5,
    ]
    assert np.unique(data["flat"].events.time).tolist() == [0, 1, 2]


def drawn(data, count=1, epoch=1):
    """(fact, negatives) of each training event."""
    shard = Shard.build(data)
    negatives = PROBE_SAMPLERS[data.probe_training.negatives](shard.index, shard.spans["train"])
    rows = torch.arange(shard.spans["train"].stop)
    triples, valid = negatives.negatives(rows, count, 0, torch.tensor(epoch))
    src, _, dst = shard.index.graph.unpack(triples)
    assert valid.all()
    return list(zip(listed(data.events), torch.stack([src, dst], -1).tolist(), strict=False))


def test_directed_training_adds_each_absent_reverse_and_has_two_negatives_an_event(graph):
    rows = drawn(data := with_variant(graph, "directed"))
    true = set(listed(data.events))

    for (src, _, dst, time), negatives in rows:
        assert len(negatives) == 2
        assert (negatives[0] == [dst, src]) == ((dst, 0, src, time) not in true)
        assert all((u, 0, v, time) not in true for u, v in negatives)
    assert 0 < sum((dst, 0, src, time) in true for (src, _, dst, time), _ in rows) < len(rows)


def test_undirected_training_has_every_event_and_negative_in_both_directions(graph):
    data, plain = with_variant(graph, "undirected"), graph.stepped
    rows = dict(drawn(data, count=2))

    assert snapshots(data, "train") == [
        each | {pair[::-1] for pair in each} for each in snapshots(plain, "train")
    ]
    assert snapshots(data, "test") == snapshots(plain, "test")
    assert len(rows) == data.span("train").size
    for (src, _, dst, time), negatives in rows.items():
        assert rows[dst, 0, src, time] == [pair[::-1] for pair in negatives]
        assert all((u, 0, v, time) not in rows for u, v in negatives)


def test_density_doubles_the_negatives_on_one_graph(graph):
    listing = cases("density", [graph])

    assert [case.params["negative_ratio"] for case in listing] == [1, 2, 4, 8, 16, 32]
    assert len({case.build().checksum for case in listing}) == 1


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("persistence", {(1, 10), (1, 20), (1, 50), (1, 100)}),
        ("periodicity", {(k, m) for k in (2, 5) for m in (10, 20, 50)}),
    ],
)
def test_consecutive_snapshots_repeat_on_their_own_nodes(graph, name, shapes):
    source, found, starts = snapshots(graph.stepped), set(), set()
    for case in cases(name, [graph]):
        data = case.build()
        period = len(snapshots(data, "test"))
        cycle = snapshots(data)[:period]
        starts.add(start := source.index(cycle[0]))
        assert cycle == source[start : start + period]
        assert snapshots(data, "train") == cycle * case.size
        assert set(data.stream.labels) == {node for each in cycle for pair in each for node in pair}
        found.add((period, case.size))
    assert found == shapes
    assert len(starts) >= 4


def test_a_bipartite_graph_stays_so_and_is_left_out_of_direction():
    rows = random_rows(0, events=900, nodes=20, times=20)
    stream = dataset_of(rows | {"dst": rows["dst"] + 20}, 40, (10, 15), first_destination=20).stream
    graph = Graph("shop", None, stream, bipartite=True)

    data = cases("persistence", [graph])[0].build()

    assert data.events.src.max() + 1 == data.stream.first_destination == data.events.dst.min()
    assert {case.dataset for case in cases("direction", [graph])} == {"generated"}


def test_recency_s_steps_are_disjoint_and_its_negatives_never_true(graph):
    data = disjoint(graph, 10, seed=0)
    steps, rows = snapshots(data, "train"), drawn(data, count=100)

    true = {(src, dst) for (src, _, dst, _), _ in rows}
    negatives = {tuple(pair) for _, pairs in rows for pair in pairs}
    assert [len(each) for each in steps] == [
        int(np.median([len(each) for each in snapshots(graph.stepped)]))
    ] * 10
    assert len(true) == len(rows)
    assert all(u < v for u, v in true | negatives)
    assert not true & negatives
    assert len(true | negatives) > 0.9 * 200 * 199 / 2


def test_pairs_are_numbered_alike_in_numpy_and_torch():
    high = np.array([1, 2, 2, 9, 10**7, 10**7])
    low = np.array([0, 0, 1, 8, 0, 10**7 - 1])

    for convert in (np.array, torch.tensor):
        assert np.array_equal(ordered_pair(convert(high * (high - 1) // 2 + low)), [low, high])


def test_the_block_models_have_the_paper_s_sizes_and_chances():
    for case, chances in zip(
        cases("homophily", seeds=1), [(0.005, 0.001), (0.001, 0.005)], strict=True
    ):
        data = case.build()
        events, group = data.events, data.stream.node_features.argmax(1)
        kinds = np.bincount((2 * group[events.src] + group[events.dst])[data.span("train").rows])

        assert (data.stream.node_features.sum(0).tolist(), data.val_time) == ([500, 500], 100)
        assert kinds / 100 / [500 * 499, 500**2, 500**2, 500 * 499] == pytest.approx(
            [*chances, *chances[::-1]], rel=0.03
        )
        assert (events.src != events.dst).all()


def test_attachment_starts_from_barabasi_albert_and_draws_by_degree():
    for case, edges in zip(cases("preferential_attachment", seeds=1), (2000, 4000), strict=True):
        data = case.build()
        time, ends = data.events.time, np.stack([data.events.src, data.events.dst])
        first, early, late = (
            np.bincount(ends[:, rows].ravel()) for rows in (time == 0, time < 60, time >= 60)
        )

        assert (data.val_time, data.test_time, len(first)) == (100, 121, 1000)
        assert np.bincount(time).tolist() == [2 * 998] + [edges] * 121
        assert len(set(listed(data.events))) == len(time)
        assert (first == 2).mean() == pytest.approx(2 / (2 + 2), abs=0.05)  # 2 / (m + 2)
        assert np.polyfit(np.log(early), np.log(late), 1)[0] == pytest.approx(1, abs=0.03)


def test_a_graph_too_small_for_a_probe_is_named():
    thin = Graph("thin", None, dataset_of(random_rows(0, events=120)).stream, None)

    with pytest.raises(InputError, match="thin has no 2 time steps in a row"):
        cases("periodicity", [thin])[0].build()
    with pytest.raises(InputError, match="thin has too few nodes"):
        cases("recency", [thin])[0].build()


@pytest.mark.parametrize("probe_training", PROBE_SAMPLERS)
def test_a_probe_s_training_steps_can_be_captured(graph, probe_training):
    data = (
        disjoint(graph, 10, 0)
        if probe_training == "unseen"
        else with_variant(graph, probe_training)
    )
    spec = small_spec("jodie", epochs=1, batch_size=100, replace="both")

    replayed = train_with(CapturedPasses(record), spec, data)

    assert replayed.curve[0].loss == pytest.approx(
        train_with(eager_pass, spec, data).curve[0].loss, abs=1e-4
    )


def test_only_the_paper_s_batches_give_memory_a_past_in_flat_time(graph):
    def remembers(probe_training):
        model, shard = fitted(
            "tgn", replace(graph.split(flatten=True), probe_training=probe_training), batch_size=500
        )
        score, held = model.score, []
        model.score = lambda *asked: held.append(bool(model.memory.pending.any())) or score(*asked)
        run_to_end(PairwiseTrainer(model, model.config, shard, 0).epoch())
        return any(held)

    assert remembers(ProbeTraining(cuts_timestamps=True))
    assert not remembers(ProbeTraining())


@pytest.mark.parametrize("variant", [*CAPTURABLE, "recurrency", "regcn", "tlogic"])
def test_an_exam_gets_the_scores_that_a_replay_would(variant, monkeypatch):
    monkeypatch.setattr(base, "SCORES_PER_CALL", 40)
    data = dataset_of(random_rows(0, events=240, features=2), node_features=2, split=(30, 37))
    data = replace(data, probe_training=ProbeTraining(every_step=True))

    def ready(*splits):
        model, shard = fitted(variant, data)
        for split in splits:
            run_to_end(observe_split(model, shard, shard.spans[split]))
        return model, shard

    model, shard = ready("train", "val")
    expected = run_to_end(Replay(model, shard, EvalSet.build(shard, "test", NEGATIVES)).run())[
        "time-aware"
    ]
    scorer, listed_scores, grid_scores = ProbeScorer(*ready("train")), [], []
    for time in scorer.times("test"):
        grid = np.concatenate([block.scores for block in scorer.all_pairs(time)])
        listed_scores += scorer.score(time, scorer.at(time)).tolist()
        grid_scores += grid[*scorer.at(time)].tolist()

    logits = scorer._logits(torch.tensor(expected.score))
    np.testing.assert_allclose([listed_scores, grid_scores], [logits, logits], atol=1e-5)


def test_all_pairs_take_one_embedding_a_node(monkeypatch):
    monkeypatch.setattr(base, "SCORES_PER_CALL", 40)
    model, shard = fitted("tgn", dataset_of(random_rows(0)))
    embed, embedded = model.embed, []
    model.embed = lambda past, nodes, *rest: embedded.extend(nodes) or embed(past, nodes, *rest)

    blocks = list(ProbeScorer(model, shard).all_pairs(34))

    assert (len(embedded), len(blocks)) == (12, 4)


@pytest.mark.parametrize("size", [3000, 400_000])  # the second is thinned
def test_streamed_statistics_equal_those_of_all_scores(size):
    random = np.random.default_rng(0)
    group = random.choice([-1, 0, 1, 2], size, p=[0.1, 0.05, 0.65, 0.2])
    scores = np.round(random.normal(size=size) + (group == 0) + 0.5 * (group == 2) - 0.4, 1)
    groups, leaders = Groups("abc", probabilities=True), _Leaders(500)
    for part in np.array_split(np.arange(size), 7):
        groups.add(group[part], scores[part])
        leaders.add(*(each[part][group[part] >= 0] for each in (group, scores)))
    scores, group = scores[group >= 0], group[group >= 0]

    auroc = (1 + groups.advantage("a", "bc")) / 2
    assert auroc == pytest.approx(
        roc_auc_score(group == 0, scores), abs=1e-12 if size < 10**4 else 0.005
    )
    assert groups.balanced_accuracy("a", "bc") == pytest.approx(
        balanced_accuracy_score(group == 0, scores > 0)
    )
    assert groups.mean("c") == pytest.approx((1 / (1 + np.exp(-scores[group == 2]))).mean())
    cut = np.sort(scores)[-500]
    weight = (scores > cut) + (scores == cut) * (500 - (scores > cut).sum()) / (scores == cut).sum()
    assert leaders.shares(500) == pytest.approx(np.bincount(group, weight) / 500)


def test_memory_takes_in_each_step_of_a_cycle_before_the_next(graph):
    model, shard = fitted("jodie", graph.repeated(2, 3, seed=0), batch_size=10_000)
    observe, observed = model.observe, []
    model.versioned = False  # so that evaluation calls `observe` too
    model.observe = lambda events: observed.append(events.time.unique().tolist()) or observe(events)

    run_to_end(PairwiseTrainer(model, model.config, shard, 0).epoch())
    latest = [(time, observed[-1]) for time in ProbeScorer(model, shard).times("test")]

    assert observed == [[time] for time in range(9)]
    assert latest == [(8, [7]), (9, [8])]


def test_a_graph_that_is_already_discrete_has_no_continuous_variant():
    graph = Graph("g", None, dataset_of(random_rows(0)).stream)

    assert [case.variant for case in cases("granularity", [graph])][:2] == ["discrete", "flat"]
