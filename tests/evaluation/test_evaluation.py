"""Ranks, metrics and calibration against brute force, py-tgb and scikit-learn."""

import math
from collections import defaultdict
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import torch
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score
from tgb.linkproppred.evaluate import Evaluator

from tests.support import ALL, listed, small_spec
from tgsweep.checks.harness import dataset_of, predict, random_rows, trained
from tgsweep.data.sampling_config import Negatives
from tgsweep.data.shards import EvalSet, Shard
from tgsweep.evaluation import all_nodes
from tgsweep.evaluation.calibration import calibrate
from tgsweep.evaluation.metrics import measure, per_query
from tgsweep.evaluation.predictions import Predictions
from tgsweep.evaluation.ranks import NonFiniteScoreError
from tgsweep.evaluation.replay import Replay
from tgsweep.evaluation.slices import standard_slices, time_slices
from tgsweep.evaluation.steps import run_to_end
from tgsweep.models import base
from tgsweep.models.base import Model
from tgsweep.models.configs import ModelConfig
from tgsweep.models.stream import base as stream_base

NODES, FILTERS = 15, ("raw", "static", "time-aware")


class Lookup(Model):
    def __init__(self, table, graph):
        super().__init__(ModelConfig(), graph)
        self.table = torch.as_tensor(table)

    def score(self, past, queries):
        return self.table[queries.src[:, None], queries.candidates]


def evaluate(data, table, negatives, filters=("time-aware",)):
    shard = Shard.build(data)
    eval_set = EvalSet.build(shard, "test", negatives)
    return run_to_end(
        Replay(Lookup(table, shard.index.graph), shard, eval_set, filters=filters).run()
    )


def brute_force(data, score, name):
    events, graph, counts = listed(data.events), data.stream.graph, []
    for src, rel, dst, time in events[data.span("test").rows]:
        true = {
            other[2]
            for other in events
            if other[:2] == (src, rel)
            and {"raw": False, "static": True}.get(name, other[3] == time)
        }
        rivals = set(range(graph.first_destination, graph.nodes)) - true - {dst}
        scores, own = [score(src, rel, node, time) for node in rivals], score(src, rel, dst, time)
        counts.append((sum(s > own for s in scores), sum(s == own for s in scores), len(rivals)))
    return counts


def counts_of(predictions):
    return list(zip(predictions.above, predictions.tied, predictions.rivals, strict=True))


def world(seed):
    rows, bipartite, relations = (
        random_rows(seed, 300, NODES, relations=1 + seed % 2),
        seed % 3 == 0,
        1 + seed % 2,
    )
    if bipartite:
        rows["src"], rows["dst"] = rows["src"] % 5, 5 + rows["dst"] % 10
    return dataset_of(rows, NODES, relations=relations, first_destination=5 * bipartite)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("scores_per_step", [4, 2**18])
def test_dense_ranks_equal_brute_force(seed, scores_per_step, monkeypatch):
    for module in (all_nodes, base):
        monkeypatch.setattr(module, "SCORES_PER_CALL", scores_per_step)
    data, table = world(seed), np.random.default_rng(seed).integers(3, size=(NODES, NODES)) * 1.0

    ranked = evaluate(data, table, ALL, FILTERS)

    for name in FILTERS:
        assert counts_of(ranked[name]) == brute_force(data, lambda u, _, v, t: table[u, v], name)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("history", ["online", "frozen"])
@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("window", [None, 1 / 3])
def test_edgebank_s_counted_ranks_equal_brute_force(seed, history, name, window):
    data = world(seed)
    times = {}
    for *triple, time in listed(data.events):
        times.setdefault(tuple(triple), []).append(time)

    def remembered(src, rel, dst, time):
        until = time if history == "online" else data.test_time
        return any(
            until - (9 if window else 99) <= then < until for then in times.get((src, rel, dst), [])
        )

    spec = small_spec("edgebank-rx", window=window)  # training runs from 0 to 27
    predictions = predict(spec, data, negatives=ALL, history=history, filter=name)

    assert counts_of(predictions) == brute_force(data, remembered, name)


@pytest.mark.parametrize("variant", ["tgn", "jodie", "tcl", "dygformer", "cawn", "static"])
def test_smaller_blocks_give_the_same_scores(variant, monkeypatch):
    whole = predict(small_spec(variant), world(2), negatives=ALL)
    monkeypatch.setattr(base, "SCORES_PER_CALL", 40)
    monkeypatch.setattr(base, "ACTIVATION_FLOATS", 600_000 if variant == "cawn" else 60_000)
    monkeypatch.setitem(stream_base._BLOCK_FLOATS, "cpu", 500)

    chunked = predict(small_spec(variant), world(2), negatives=ALL)

    assert np.allclose(whole.score, chunked.score, atol=1e-5)
    assert measure(whole, "mrr") == pytest.approx(measure(chunked, "mrr"), abs=0.01)


@pytest.mark.parametrize("seed", range(12))
def test_metrics_equal_py_tgb_and_scikit_learn_under_heavy_ties(seed):
    table = np.random.default_rng(seed).integers(2 + seed // 2, size=(NODES, NODES)) * 1.0
    predictions = evaluate(world(seed), table, Negatives(count=13))["time-aware"]  # ragged rows

    oracle = Evaluator("tgbl-wiki")
    for row in range(len(predictions)):
        one = predictions.select(slice(row, row + 1))
        own, rivals = one.labelled_scores()
        expected = oracle.eval({"y_pred_pos": own, "y_pred_neg": rivals, "eval_metric": ["mrr"]})
        assert measure(one, "mrr", "mean") == pytest.approx(expected["mrr"])
        assert measure(one, "hits@10", "mean") == expected["hits@10"]
    positives, negatives = predictions.labelled_scores()
    labelled = np.r_[np.ones(len(positives)), np.zeros(len(negatives))], np.r_[positives, negatives]
    assert measure(predictions, "auroc") == pytest.approx(roc_auc_score(*labelled), abs=1e-12)
    assert measure(predictions, "ap") == pytest.approx(
        average_precision_score(*labelled), abs=1e-12
    )


@pytest.mark.parametrize("metric", ["mrr", "hits@1", "hits@3"])
@pytest.mark.parametrize(("above", "tied"), [(0, 0), (0, 4), (2, 3), (5, 1)])
def test_tie_rules_against_every_order_of_the_tied(metric, above, tied):
    def under(ties, above=above, tied=tied):
        return per_query(metric, np.array([above]), np.array([tied]), ties).item()

    orders = [
        under("optimistic", above + order.index(0), 0) for order in permutations(range(tied + 1))
    ]

    assert under("expected") == pytest.approx(np.mean(orders))
    assert (under("optimistic"), under("pessimistic")) == (max(orders), min(orders))


def test_a_constant_scorer_gets_exactly_chance():
    ranked = predict(small_spec("random"), world(1), negatives=ALL)
    sampled = predict(small_spec("random"), world(1), negatives=Negatives(count=3))

    chance = [sum(1 / rank for rank in range(1, n + 1)) / n for n in ranked.rivals + 1]
    assert measure(ranked, "mrr") == pytest.approx(np.mean(chance), abs=1e-14)
    assert [measure(sampled, name) for name in ("auroc", "ap", "hits@1")] == [0.5, 0.25, 0.25]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("negatives", [ALL, Negatives(count=5)])
def test_a_non_finite_score_is_an_error(value, negatives):
    table = np.zeros((NODES, NODES))
    table[:, 7] = value

    with pytest.raises(NonFiniteScoreError):
        evaluate(world(1), table, negatives)


def test_a_horizon_sees_nothing_from_its_own_interval():
    data = world(2)

    predictions = predict(small_spec("edgebank"), data, negatives=Negatives(horizon=3))

    events = listed(data.events)
    expected = [any(e[:3] == f[:3] and e[3] < f[3] for e in events) for f in listed(predictions)]
    assert set(predictions.time) == {34, 37}
    assert predictions.score.tolist() == expected


@pytest.mark.parametrize("model", ["edgebank", "tgn"])
def test_a_share_of_the_queries_keeps_the_ranks_that_they_have_among_all(model):
    data, spec = world(2), small_spec(model)
    checkpoint = trained(spec, data).checkpoint

    def ranks(**options):
        negatives = Negatives(sampler="all", **options)
        found = predict(spec, data, checkpoint=checkpoint, negatives=negatives)
        by_query = defaultdict(list)
        for (src, rel, dst, time), *counts in zip(
            listed(found), found.above, found.tied, found.rivals, strict=True
        ):
            by_query[src, rel, time].append((dst, *counts))
        return by_query

    whole, some = ranks(), ranks(share=0.3)

    assert len(some) == math.ceil(0.3 * len(whole))
    assert some.items() <= whole.items()
    assert ranks(share=0.3, seed=1).keys() != some.keys()
    assert len(ranks(share=1e-9)) == 1


def test_slices_are_relative_to_training_and_absent_when_empty():
    rows = {"src": [0, 2, 0, 1, 2, 0], "dst": [1, 3, 1, 0, 3, 1], "time": [0, 1, 2, 2, 3, 3]}
    data = dataset_of({key: np.array(column) for key, column in rows.items()}, 4, (1, 2))

    test, val = (predict(small_spec("random"), data, split) for split in ("test", "val"))

    pairs = {
        name: sorted(zip(part.src, part.dst, strict=True)) for name, part in standard_slices(test)
    }
    assert pairs["recurring_pair"] == [(0, 1), (0, 1)]
    assert pairs["new_pair"] == [(1, 0), (2, 3)]
    assert pairs["new_node"] == [(2, 3)]
    assert "recurring_pair" not in dict(standard_slices(val))
    assert {name: len(part) for name, part in time_slices(test, 4, 10)} == {
        "time:0.2": 2,
        "time:0.3": 2,
    }


def scored(own, rivals):
    blank = np.zeros(len(own), int)
    return Predictions(*[blank] * 9, own, rivals)


def test_a_source_average_weights_sources_equally():
    predictions = replace(
        scored(np.zeros(4), np.zeros((4, 1))),
        src=np.array([5, 5, 5, 9]),
        above=np.array([0, 0, 0, 1]),
    )

    assert measure(predictions, "mrr", averaging="event") == 0.875
    assert measure(predictions, "mrr", averaging="source") == 0.75


def test_brier_and_reliability_equal_scikit_learn():
    random = np.random.default_rng(0)
    own, rivals = random.beta(3, 2, 300), random.beta(2, 3, (300, 2))
    labelled = np.r_[np.ones(300), np.zeros(600)], np.r_[own, rivals.ravel()]

    result = calibrate(scored(own, rivals), "probability")

    observed, predicted = calibration_curve(*labelled, n_bins=10)
    assert result.brier == pytest.approx(brier_score_loss(*labelled))
    assert [each.observed for each in result.bins] == pytest.approx(observed)
    assert [each.predicted for each in result.bins] == pytest.approx(predicted)


def test_the_prior_correction_calibrates_an_ideal_scorer_for_deployment():
    random = np.random.default_rng(0)  # for N(1, 1) against N(-1, 1) at even odds, logit = 2x
    ideal = scored(2 * random.normal(1, 1, 200_000), 2 * random.normal(-1, 1, (200_000, 3)))

    def worst_gap(fitted):
        bins = calibrate(ideal, "logit", (fitted, 0.05)).bins
        return max(abs(each.predicted - each.observed) for each in bins)

    assert worst_gap(fitted=0.5) < 0.03
    assert worst_gap(fitted=0.05) > 0.3  # which is no correction
