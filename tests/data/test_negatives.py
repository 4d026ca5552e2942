from collections import Counter

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from tests.support import listed
from tgsweep.checks.harness import dataset_of, random_rows
from tgsweep.data.negatives.sampling import TrainingNegatives
from tgsweep.data.sampling_config import Negatives
from tgsweep.data.shards import EvalSet, Shard

NODES = 10


def small(seed, bipartite=False, relations=1):
    rows = random_rows(seed, 160, NODES, relations=relations)
    if bipartite:
        rows["src"], rows["dst"] = rows["src"] % 4, 4 + rows["dst"] % 6
    return dataset_of(rows, NODES, relations=relations, first_destination=4 * bipartite)


def rivals_of(candidates, graph):
    return [
        [graph.unpack(triple) for triple in triples[rival].tolist()]
        for triples, rival in zip(candidates.triples, candidates.rival, strict=True)
    ]


def pools(data, fact, settings, until=None):
    """The sampler's own pool and the random one, by brute force."""
    events, graph, (src, rel, _, now) = listed(data.events), data.stream.graph, fact
    true = {event[:3] for event in events if now <= event[3] < (until or now + 1)}
    sources = range(graph.first_destination or NODES) if settings.replace == "both" else [src]
    anything = {(u, rel, v) for u in sources for v in range(graph.first_destination, NODES)} - true
    if settings.sampler == "random":
        return anything, anything
    seen = {event[:3] for event in events if event[3] < now} - true
    if settings.sampler == "inductive":
        seen -= {event[:3] for event in events if event[3] < data.val_time}
    if settings.replace == "destination":
        seen = {triple for triple in seen if triple[:2] == (src, rel)}
    return seen, anything


@pytest.mark.parametrize("sampler", ["random", "historical", "inductive"])
@pytest.mark.parametrize("replace", ["destination", "both"])
@pytest.mark.parametrize("count", [1, 4, 30])
@pytest.mark.parametrize(("bipartite", "relations"), [(False, 1), (True, 1), (False, 2)])
def test_negatives_come_from_their_pool_and_then_from_random(
    sampler, replace, count, bipartite, relations
):
    data, settings = (
        small(count, bipartite, relations),
        Negatives(sampler=sampler, replace=replace, count=count),
    )

    eval_set = EvalSet.build(Shard.build(data), "test", settings)

    graph, filled, drawn = data.stream.graph, 0, 0
    for fact, rivals in zip(
        listed(eval_set.facts), rivals_of(eval_set.candidates, graph), strict=True
    ):
        own, anything = pools(data, fact, settings)
        assert len(set(rivals)) == len(rivals) >= min(count, len(anything))
        assert len(rivals) <= count
        assert set(rivals) <= own | anything
        assert len(own & set(rivals)) == min(len(rivals), len(own))
        filled, drawn = filled + len(set(rivals) - own), drawn + len(rivals)
    assert eval_set.filled == pytest.approx(filled / drawn)
    answers = eval_set.candidates.triples.gather(1, eval_set.candidates.answer[:, None])[:, 0]
    assert torch.equal(answers, eval_set.facts.triples(graph))
    assert (eval_set.candidates.triples.diff() >= 0).all(), "a position must not mark the answer"


@pytest.mark.parametrize("count", [1, 3, 12])
def test_random_negatives_are_uniform(count):
    rows = {"src": np.zeros(4000), "dst": np.full(4000, 7), "time": np.arange(4000)}
    data = dataset_of(rows, 20, (10, 20))

    eval_set = EvalSet.build(Shard.build(data), "test", Negatives(count=count))

    drawn = Counter(
        dst for row in rivals_of(eval_set.candidates, data.stream.graph) for *_, dst in row
    )
    assert set(drawn) == set(range(20)) - {7}
    assert chisquare(list(drawn.values())).pvalue > 0.001


def test_a_checksum_follows_the_draw():
    def checksum(**settings):
        return EvalSet.build(Shard.build(small(0)), "test", Negatives(**settings)).checksum

    assert checksum() == checksum()
    assert len({checksum(), checksum(seed=1), checksum(count=2), checksum(sampler="all")}) == 4


def test_a_horizon_asks_once_per_pair_and_interval():
    data, settings = small(0), Negatives(horizon=4, count=20)

    eval_set = EvalSet.build(Shard.build(data), "test", settings)

    expected = {
        (*event[:3], event[3] - (event[3] - 34) % 4)
        for event in listed(data.events)
        if event[3] >= 34
    }
    assert sorted(listed(eval_set.facts)) == sorted(expected)
    for fact, rivals in zip(
        listed(eval_set.facts), rivals_of(eval_set.candidates, data.stream.graph), strict=True
    ):
        assert set(rivals) == pools(data, fact, settings, until=fact[3] + 4)[0]


@pytest.mark.parametrize("sampler", ["random", "historical"])
@pytest.mark.parametrize("replace", ["destination", "both"])
def test_training_negatives_are_false_and_name_no_future_node(sampler, replace):
    rows = random_rows(0, 160, NODES - 2)
    rows["dst"][rows["time"] >= 34] = NODES - 1
    data, settings = dataset_of(rows, NODES), Negatives(sampler=sampler, replace=replace)
    span = data.span("train")
    negatives = TrainingNegatives(
        Shard.build(data).index, span, sampler == "historical", replace == "both"
    )

    def draw(seed, epoch):
        return negatives.draw(torch.arange(span.stop), 6, seed, torch.tensor(epoch))

    for fact, rivals in zip(
        listed(data.events), rivals_of(draw(0, 1), data.stream.graph), strict=False
    ):
        own, anything = pools(data, fact, settings)
        assert len(rivals) == 6
        assert set(rivals) <= (own or anything)
        assert all(max(src, dst) < NODES - 2 for src, _, dst in rivals)
    assert (
        len({draw(*key).triples.numpy().tobytes() for key in [(0, 1), (0, 1), (0, 2), (1, 1)]}) == 3
    )


def test_a_source_that_meets_everyone_has_no_negatives():
    rows = {"src": np.zeros(9), "dst": np.tile([0, 1, 2], 3), "time": np.repeat([0, 1, 2], 3)}
    data = dataset_of(rows, 3, (1, 2))
    shard = Shard.build(data)

    training = TrainingNegatives(shard.index, data.span("train"), False, False)

    assert not EvalSet.build(shard, "test", Negatives()).candidates.rival.any()
    assert not training.draw(torch.arange(3), 2, 0, torch.tensor(1)).rival.any()
