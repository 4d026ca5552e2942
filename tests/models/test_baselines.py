"""Recency, PopTrack and TPNet's projections, against brute force."""

from itertools import permutations

import numpy as np
import pytest
import torch
from pydantic import ValidationError

from tests.support import fitted, listed
from tgsweep.checks.harness import dataset_of, random_rows
from tgsweep.evaluation.steps import Rows, revealed, windows
from tgsweep.graph.history import History
from tgsweep.graph.queries import Queries
from tgsweep.models import heuristics
from tgsweep.models.configs import HEURISTICS, RecencyConfig

NODES, UNIX = 6, 1_700_000_000_000
UNTIL = [UNIX + time for time in (0, 1, 5, 17, 40)]


def world(events=150, times=20):
    rows = random_rows(0, events, NODES, times, relations=2)
    rows |= {"time": rows["time"] + UNIX, "dst": rows["dst"] * rows["src"] % NODES}  # uneven counts
    return dataset_of(rows, NODES, (UNIX + times - 4, UNIX + times - 2), relations=2)


def every_score(model, shard, until):
    """Of each (src, rel, dst). Negatives may have their own source, so rows must compare too."""
    src, rel = torch.cartesian_prod(torch.arange(NODES), torch.arange(2)).T.contiguous()
    time, nodes = torch.full_like(src, until), torch.arange(NODES).expand(len(src), -1)
    scores = model.score(History(shard.index, time), Queries(src, rel, time, nodes))
    return dict(zip(np.ndindex(NODES, 2, NODES), scores.flatten().tolist(), strict=True))


def ranks(values):
    place = {value: rank for rank, value in enumerate(sorted(set(values)))}
    return [place[value] for value in values]


@pytest.mark.parametrize("until", UNTIL)
def test_recency_ranks_as_tuples_do_in_every_order(until):
    data = world()
    (model, shard), known = fitted("recency", data), {}
    past = [event for event in listed(data.events) if event[3] < until]
    for triple in np.ndindex(NODES, 2, NODES):
        own, anyone = ([e[3] for e in past if e[skip:3] == triple[skip:]] for skip in (0, 1))
        recency = {"LR": max(own, default=-1), "GR": max(anyone, default=-1)}
        known[triple] = recency | {"LP": len(own), "GP": len(anyone)}

    for order in (each for size in (1, 2, 3, 4) for each in permutations(HEURISTICS, size)):
        model.config = RecencyConfig(order="-".join(order))
        expected = [tuple(values[name] for name in order) for values in known.values()]
        assert ranks(every_score(model, shard, until).values()) == ranks(expected), order


def test_recency_fails_rather_than_round(monkeypatch):
    model, shard = fitted("recency", world())
    monkeypatch.setattr(heuristics, "_EXACT", 151**2)

    assert max(every_score(model, shard, UNTIL[-1]).values()) < 151**2
    model.config = RecencyConfig(order="LP-GR")
    with pytest.raises(ValueError, match="cannot be scored exactly"):
        every_score(model, shard, UNTIL[-1])


@pytest.mark.parametrize("order", ["", "LR-LR", "LR,GR", "lr"])
def test_an_order_names_known_heuristics_once(order):
    with pytest.raises(ValidationError, match="LR, GR, LP, GP"):
        RecencyConfig(order=order)


@pytest.mark.parametrize("decay", [1e-9, 0.5, 1.0])
def test_poptrack_decays_by_strictly_later_events(decay):
    data = world()
    model, shard = fitted("poptrack", data, decay=decay)

    for until in UNTIL:
        past, expected = [e for e in listed(data.events) if e[3] < until], np.zeros((2, NODES))
        for _, rel, dst, time in past:
            expected[rel, dst] += decay ** (sum(other[3] > time for other in past) / 200)
        scores = every_score(model, shard, until)
        counts = [expected[triple[1:]] for triple in scores]
        np.testing.assert_allclose(np.exp(list(scores.values())), counts, rtol=1e-12)
        assert ranks(scores.values()) == ranks(counts)


def test_poptrack_keeps_apart_counts_that_would_underflow():
    rows = {"src": np.zeros(900), "dst": np.minimum(np.arange(900), 2), "time": np.arange(900)}
    model, shard = fitted("poptrack", dataset_of(rows, NODES, (700, 800), 2), decay=1e-300)

    scores = every_score(model, shard, 900)

    assert scores[0, 0, 2] > scores[0, 0, 1] > scores[0, 0, 0] > scores[0, 0, 3]


@pytest.mark.parametrize(("window", "padding"), [(1, 0), (9, 3), (99, 0)])
def test_tpnet_s_projections_sum_over_temporal_walks(window, padding):
    data, now = world(events=36, times=12), UNIX + 10
    model, shard = fitted("tpnet", data, decay=1.5, walk_length=3)
    events = listed(data.events)[shard.spans["train"].rows]
    contacts = [(*ends, time) for u, _, v, time in events for ends in ((u, v), (v, u))]
    rate, matrices = 1.5 / (events[-1][3] - events[0][3]), np.zeros((NODES, 4, NODES))

    def walk(start, node, before, length, weight):
        matrices[start, length, node] += weight
        for here, there, time in contacts:
            if here == node and time < before and length < 3:
                walk(start, there, time, length + 1, weight * np.exp(-rate * (now - time)))

    for node in range(NODES):
        walk(node, node, now, 0, 1.0)
    for start, stop in windows(shard, shard.spans["train"], window):
        ids = torch.arange(start, stop + padding)
        model.observe(revealed(shard.index, Rows(ids.clamp(max=stop - 1), ids < stop, True)))

    found = model.projections.read(torch.arange(NODES), torch.tensor(now))
    assert matrices[:, 3].sum() > 1
    np.testing.assert_allclose(found, matrices @ model.projections.base[:-1].numpy(), atol=1e-5)


def test_tpnet_s_projections_ignore_the_time_unit():
    def projections(unit):
        rows = random_rows(0, 100)
        data = dataset_of(rows | {"time": rows["time"] * unit}, split=(28 * unit, 34 * unit))
        model, shard = fitted("tpnet", data)
        ids = torch.arange(*shard.spans["train"])
        model.observe(revealed(shard.index, Rows(ids, ids >= 0, False)))
        return model.projections.read(torch.arange(12), torch.tensor(30 * unit))

    torch.testing.assert_close(projections(86_400_000), projections(1))
