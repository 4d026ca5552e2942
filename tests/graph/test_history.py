"""Batched lookups against brute force."""

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from tests.support import listed
from tgsweep.checks.harness import dataset_of, random_rows
from tgsweep.data.shards import Shard
from tgsweep.graph.history import Draw, History

NODES, RELATIONS = 9, 2
SHUFFLED = np.random.default_rng(0).permutation(44 * NODES)


@pytest.fixture(params=range(4))
def world(request):
    rows = random_rows(request.param, 150, NODES - 1, relations=RELATIONS, features=2)
    data = dataset_of(rows, NODES, relations=RELATIONS, node_features=3)  # the last node is idle
    time, node = torch.cartesian_prod(torch.arange(-1, 43), torch.arange(NODES)).T.contiguous()
    return data, History(Shard.build(data).index, time), node, time


def contacts(data, node, before):
    return [
        (other, time, event)
        for event, (src, _, dst, time) in enumerate(listed(data.events))
        for own, other in ((src, dst), (dst, src))
        if own == node and time < before
    ]


def test_neighbors_are_the_latest_strictly_earlier_contacts(world):
    data, past, nodes, times = world

    found = past.neighbors(nodes, 5)

    for row, (node, time) in enumerate(zip(nodes.tolist(), times.tolist(), strict=True)):
        latest = contacts(data, node, time)[-5:]
        padding = 5 - len(latest)
        assert found.valid[row].tolist() == [False] * padding + [True] * len(latest)
        assert found.node[row].tolist() == [NODES] * padding + [other for other, _, _ in latest]
        assert found.time[row, padding:].tolist() == [then for _, then, _ in latest]
        features = data.events.features[[event for _, _, event in latest]]
        assert np.array_equal(found.features[row], np.pad(features, ((padding, 0), (0, 0))))


def test_mean_neighbor_features(world):
    data, past, nodes, times = world

    means = past.mean_neighbor_features(nodes, 7)

    for mean, node, time in zip(means, nodes.tolist(), times.tolist(), strict=True):
        latest = [other for other, _, _ in contacts(data, node, time)[-7:]]
        expected = data.stream.node_features[latest].sum(0) / max(1, len(latest))
        assert np.allclose(mean, expected, atol=1e-6)


def test_partners_are_distinct_and_from_the_past(world):
    data, past, nodes, times = world

    partners, degrees = past.partners(nodes, 4)

    for row, (node, time) in enumerate(zip(nodes.tolist(), times.tolist(), strict=True)):
        met = {other for other, _, _ in contacts(data, node, time)}
        chosen = [other for other in partners[row].tolist() if other != NODES]
        assert degrees[row] == len(met)
        assert len(set(chosen) & met) == len(chosen) == min(4, len(met))


@pytest.mark.parametrize("within", [None, 1, 6])
def test_has_met_and_its_count(world, within):
    data, past, nodes, times = world
    rel, everyone = nodes % RELATIONS, torch.arange(NODES).expand(len(nodes), -1)

    met = past.has_met(nodes[:, None], rel[:, None], everyone, within)

    events = listed(data.events)
    for row, (node, now) in enumerate(zip(nodes.tolist(), times.tolist(), strict=True)):
        expected = {
            dst
            for src, relation, dst, time in events
            if (src, relation) == (node, node % RELATIONS) and now - (within or 99) <= time < now
        }
        assert set(met[row].nonzero()[:, 0].tolist()) == expected
    assert torch.equal(past.partner_count(nodes, rel, within), met.sum(1))


@pytest.mark.parametrize("window", [None, 5])
@pytest.mark.parametrize("in_order", [True, False])
def test_the_histogram_of_object_counts(world, window, in_order):
    _, past, nodes, times = world
    rel = nodes % (2 * RELATIONS)
    rows = rel.argsort(stable=True) if in_order else torch.from_numpy(SHUFFLED)
    facts, rel = past.facts().select(rows), rel[rows]
    facts = facts if window is None else facts.from_time(times[rows] - window)

    row, count, size = facts.count_histogram(rel)

    cells, sizes = torch.stack(facts.object_counts(rel)[::2]).unique(dim=1, return_counts=True)
    found, expected = (torch.stack(each, 1) for each in ((row, count, size), (*cells, sizes)))
    assert sorted(found.tolist()) == expected.tolist()


def test_a_selection_cannot_reach_past_its_own_cut_off(world):
    _, past, nodes, times = world

    later = past.select(slice(None), before=times + 100)

    assert torch.equal(later.neighbors(nodes, 5).time, past.neighbors(nodes, 5).time)


def test_simultaneous_events_are_not_ordered_by_id():
    rows = {"src": np.zeros(200), "dst": np.arange(200), "time": np.r_[np.zeros(198), 1, 2]}
    index = Shard.build(dataset_of(rows, 200, (1, 2))).index

    latest = History(index, torch.tensor([1])).neighbors(torch.tensor([0]), 40).node

    assert 70 < latest.float().mean() < 130


@pytest.mark.parametrize("rate", [None, 0.2])
def test_random_neighbors_follow_their_odds(rate):
    times = np.array([0, 1, 5, 5, 20, 21, 40, 41])
    rows = {"src": np.zeros(8), "dst": np.arange(1, 9), "time": times}
    data = dataset_of(rows, 10, (40, 41))
    past = History(Shard.build(data).index, torch.tensor([40, 40, 39]))
    draw = Draw(torch.tensor(7), rate)

    drawn = past.neighbors(torch.tensor([0, 9, 0]), 40_000, draw)

    grown = np.exp((rate or 0) * times[:6])
    odds = np.exp(grown / grown.cumsum()) if rate else np.ones(6)
    counts = [(drawn.node[0] == node).sum() for node in data.events.dst[:6]]
    assert chisquare(counts, odds / odds.sum() * 40_000).pvalue > 0.001
    assert (drawn.time[0].diff() >= 0).all()
    assert drawn.valid.sum(1).tolist() == [40_000, 0, 40_000]
    assert not torch.equal(drawn.node[0], drawn.node[2]), "each time has a draw of its own"


def test_the_mean_of_drawn_neighbors_features(world):
    _, past, nodes, _ = world
    draw = Draw(torch.tensor(1))

    expected = past.node_features(past.neighbors(nodes, 5, draw).node).mean(1)

    assert torch.allclose(past.mean_neighbor_features(nodes, 5, draw), expected, atol=1e-6)
