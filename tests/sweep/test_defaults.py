"""The protocols and the validation of a config that names none."""

import numpy as np
import pandas as pd
import pytest

from tests.support import fitted
from tgsweep.checks.harness import dataset_of, random_rows
from tgsweep.data.sampling_config import Negatives
from tgsweep.data.shards import EvalSet, Shard
from tgsweep.evaluation.replay import Replay
from tgsweep.evaluation.slices import standard_slices
from tgsweep.evaluation.steps import run_to_end
from tgsweep.sweep.config.loading import load_config
from tgsweep.sweep.planning.cells import load_datasets, plan_cells


def cells_for(events, nodes, **config):
    rows = random_rows(0, events, nodes, times=10 * events)
    pd.DataFrame({key: rows[key] for key in ("src", "dst", "time")}).to_csv("e.csv", index=False)
    settings = load_config({"datasets": "e.csv", "models": ["edgebank", "tgn"], **config})[1]
    [(dataset, cells)] = plan_cells(settings, list(load_datasets(settings)))
    return dataset, *cells


@pytest.mark.parametrize(
    ("events", "nodes", "leading", "selecting"),
    [
        (4000, 5, "all", "all"),
        (40_000, 20, "all", "all-share0.33"),
        (4000, 200, "all", "random-5"),
        (60_000, 1900, "all-share0.12", "random-57-share0.11"),
        (60_000, 9000, "random-100", "random-57-share0.11"),
    ],
)
def test_ranking_leads_and_selects_within_a_share_of_an_epoch(events, nodes, leading, selecting):
    dataset, heuristic, trained = cells_for(events, nodes)

    assert heuristic.protocols == trained.protocols
    assert [each.negatives.label for each in trained.protocols] == [leading, "random"] * 2
    assert (heuristic.validation.metric, heuristic.validation.negatives.label) == ("mrr", leading)
    assert (trained.validation.metric, trained.validation.negatives.label) == ("mrr", selecting)
    asked = EvalSet.build(Shard.build(dataset), "val", trained.validation.negatives)
    pairs = asked.candidates.triples.numel() if asked.candidates else len(asked.facts) * nodes
    assert pairs <= 1.5 * dataset.span("train").size


def test_a_model_that_trains_on_distinct_pairs_is_validated_on_as_few():
    dataset, static = cells_for(40_000, 50, models=["static"])

    asked = EvalSet.build(Shard.build(dataset), "val", static.validation.negatives)

    assert 50 * 50 < asked.candidates.triples.numel() <= 1.5 * 50 * 50


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"evaluation": {"negatives": ["historical", "all"]}}, ("auroc", "historical", "online")),
        ({"evaluation": {"history": ["frozen", "online"]}}, ("mrr", "all", "frozen")),
        ({"validation": {"metric": "ap"}}, ("ap", "random", "online")),
        ({"protocol": "dyglib"}, ("ap", "random", "online")),
    ],
)
def test_the_first_protocol_selects_unless_the_config_says_otherwise(config, expected):
    validation = cells_for(2000, 30, **config)[1].validation

    assert (validation.metric, validation.negatives.label, validation.history) == expected


def test_selection_takes_the_reported_average_and_ties_but_nothing_that_leaks_or_flatters():
    def validation(**evaluation):
        return cells_for(2000, 30, evaluation=evaluation)[1].validation

    assert (validation(ties="mean").ties, validation(ties="optimistic").ties) == (
        "mean",
        "expected",
    )
    assert validation(averaging="source").averaging == "source"
    assert validation(filter="static").protocol.filter == "time-aware"


@pytest.mark.parametrize("sampler", ["random", "historical"])
def test_a_share_of_sampled_queries_holds_no_true_pair(sampler):
    data = dataset_of(random_rows(0, events=3000, nodes=14), 14)
    shard, negatives = Shard.build(data), Negatives(sampler=sampler, count=5, share=0.3)
    graph, events = shard.index.graph, data.events
    true = set(zip(graph.triple(events.src, events.rel, events.dst), events.time, strict=True))

    asked = EvalSet.build(shard, "test", negatives)

    rows, columns = asked.candidates.rival.nonzero().T
    rivals = zip(
        asked.candidates.triples[rows, columns].tolist(),
        asked.facts.time[rows].tolist(),
        strict=True,
    )
    assert 0.2 < len(asked.facts) / data.span("test").size < 0.4
    assert not true & set(rivals)


@pytest.mark.parametrize("scale", [1000, 86_400])
def test_the_unit_of_time_changes_neither_the_order_of_events_nor_the_negatives(scale):
    rows = random_rows(0, events=600, nodes=30, times=200)

    def drawn(factor):
        data = dataset_of(rows | {"time": rows["time"] * factor}, 30, (140 * factor, 170 * factor))
        samplers = (Negatives(count=3), Negatives(sampler="historical", share=0.5))
        sets = [EvalSet.build(Shard.build(data), "test", each) for each in samplers]
        return data.events.src.tolist(), [each.candidates.triples.tolist() for each in sets]

    assert drawn(scale) == drawn(1)


def test_never_seen_marks_the_pairs_without_an_earlier_event():
    data = dataset_of(random_rows(0, events=500, nodes=25, relations=2), 25, relations=2)
    model, shard = fitted("edgebank", data)
    events = pd.DataFrame({key: getattr(data.events, key) for key in ("src", "dst", "time")})
    first = events.groupby(["src", "dst"])["time"].transform("min") == events["time"]

    found = run_to_end(Replay(model, shard, EvalSet.build(shard, "test", Negatives())).run())

    slices = dict(standard_slices(found["time-aware"]))
    assert np.array_equal(slices["all"].never_seen, first[data.span("test").rows])
    assert 0 < len(slices["never_seen"]) < len(slices["new_pair"])


def test_a_query_without_a_rival_is_left_out():
    rows = random_rows(0, events=60, nodes=3, times=40)
    for key, values in (("src", 0), ("dst", [0, 1, 2]), ("time", 39)):  # all of its pairs are true
        rows[key][:3] = values
    model, shard = fitted("random", dataset_of(rows, 3))

    found = run_to_end(Replay(model, shard, EvalSet.build(shard, "test", Negatives())).run())

    whole, counted = found["time-aware"], dict(standard_slices(found["time-aware"]))["all"]
    assert len(whole) - len(counted) == (whole.rivals == 0).sum() >= 3
