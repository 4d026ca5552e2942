"""EdgeBank, Recency and PopTrack, against brute force."""

from itertools import permutations

import numpy as np
import pytest
import torch
from pydantic import ValidationError

from tests.support import ALL, fitted, knowledge_graph, listed, small_spec
from tgsweep.checks.harness import dataset_of, predict, random_rows, state_of, trained
from tgsweep.data.shards import EvalSet
from tgsweep.evaluation import all_nodes
from tgsweep.evaluation.metrics import measure
from tgsweep.evaluation.protocol import Validation
from tgsweep.evaluation.replay import Replay
from tgsweep.evaluation.steps import run_to_end
from tgsweep.graph.history import History
from tgsweep.graph.queries import Queries
from tgsweep.models import heuristics
from tgsweep.models.base import Model
from tgsweep.models.catalog import MODELS
from tgsweep.models.configs import HEURISTICS, RecencyConfig
from tgsweep.sweep.config.model_entry import ModelEntry

NODES, UNIX = 6, 1_700_000_000_000
UNTIL = [UNIX + time for time in (0, 1, 5, 17, 40)]
ORDERS = [each for size in (1, 2, 3, 4) for each in permutations(HEURISTICS, size)]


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


def all_ranks(model, shard, history="online"):
    filters, eval_set = ["time-aware", "static", "raw"], EvalSet.build(shard, "test", ALL)
    found = run_to_end(Replay(model, shard, eval_set, history, filters).run()).values()
    return [(each.above, each.tied, each.rivals, each.score) for each in found]


@pytest.mark.parametrize("either", [(False, False), (False, True), (True, True)])
@pytest.mark.parametrize("until", UNTIL)
def test_recency_ranks_as_tuples_do_in_every_order(until, either):
    data = world()
    (model, shard), known = fitted("recency", data), {}
    past = [event for event in listed(data.events) if event[3] < until]
    model.either.copy_(torch.tensor(either))
    for triple in np.ndindex(NODES, 2, NODES):
        counted = {triple, triple[::-1]} if either[triple[1]] else {triple}
        own = [e[3] for e in past if e[:3] in counted]
        anyone = [e[3] for e in past if e[1:3] == triple[1:]]
        recency = {"LR": max(own, default=-1), "GR": max(anyone, default=-1)}
        known[triple] = recency | {"LP": len(own), "GP": len(anyone)}

    for order in ORDERS:
        model._order = [HEURISTICS[name] for name in order]
        expected = [tuple(values[name] for name in order) for values in known.values()]
        scores = list(every_score(model, shard, until).values())
        for direction in set(either):  # relations of two directions break their ties apart
            kept = [at for at, triple in enumerate(known) if either[triple[1]] == direction]
            found, wanted = (ranks([each[at] for at in kept]) for each in (scores, expected))
            assert found == wanted, order


def test_validation_chooses_recency_s_direction_for_each_relation():
    """In relation 0 a message gets a reply. In 1 a source repeats itself, and 2 has no queries."""
    random, rows = np.random.default_rng(0), []
    for time in range(0, 400, 2):
        u, v = random.permutation(20)[:2]
        rows += [(u, 0, v, time), (v, 0, u, time + 1), (u, 1, (u + 1) % 20, time)]
    columns = np.array([*rows, (0, 2, 1, 0)]).T
    named = dict(zip(("src", "rel", "dst", "time"), columns, strict=True))
    data = dataset_of(named, 20, (280, 340), 3)

    def spec(**params):
        return small_spec("recency", 0, Validation(metric="mrr", negatives=ALL), **params)

    chosen, outgoing, either = (
        measure(predict(spec(direction=each), data, negatives=ALL), "mrr")
        for each in ("select", "outgoing", "either")
    )

    assert state_of(trained(spec(), data))["either"].tolist() == [True, False, False]
    assert chosen > max(outgoing, either) + 0.05
    assert not state_of(trained(spec(direction="outgoing"), data))  # as 0.2.0's checkpoints


def graph_of(kind):
    rows = random_rows(0, 500, nodes=30, times=300, relations=2)
    if kind == "inverses":
        return knowledge_graph(nodes=30)
    if kind == "bipartite":
        return dataset_of(rows | {"dst": rows["dst"] + 30}, 60, (150, 200), 2, first_destination=30)
    return dataset_of(rows, 90 if kind == "idle nodes" else 30, (150, 200), 2)


KINDS = ["stream", "frozen", "inverses", "bipartite", "idle nodes"]


def assert_counts_equal_scores(model, shard, kind, monkeypatch):
    history = "frozen" if kind == "frozen" else "online"
    counted = all_ranks(model, shard, history)
    with monkeypatch.context() as patched:
        patched.setattr(type(model), "tally", Model.tally)
        assert np.array_equal(counted, all_ranks(model, shard, history))


@pytest.mark.parametrize("kind", KINDS)
def test_recency_s_counts_equal_scoring_every_node_in_every_order(kind, monkeypatch):
    model, shard = fitted("recency", graph_of(kind))
    model.either[0] = kind != "bipartite"
    monkeypatch.setattr(all_nodes, "_LISTED_CONTACTS", 1500)  # several tallies

    for order in [ORDERS[-1], *ORDERS[KINDS.index(kind) :: len(KINDS)]]:
        model._order = [HEURISTICS[name] for name in order]
        assert_counts_equal_scores(model, shard, kind, monkeypatch)


@pytest.mark.parametrize(("decay", "every"), [(1, 200), (0.5, 20), (1e-300, 1), (0.9, 1)])
@pytest.mark.parametrize("kind", KINDS)
def test_poptrack_s_counts_equal_scoring_every_node(kind, decay, every, monkeypatch):
    model, shard = fitted("poptrack", graph_of(kind), decay=decay, decay_every=every)

    assert_counts_equal_scores(model, shard, kind, monkeypatch)


@pytest.mark.parametrize("name", ["edgebank", "recency", "poptrack"])
def test_a_subclass_with_its_own_score_is_not_ranked_by_its_parent_s_counts(name):
    model, shard = fitted(name, world())

    class Reversed(type(model)):
        def score(self, past, queries):
            return -super().score(past, queries)

    above, tied, rivals, _ = all_ranks(model, shard)[0]

    assert np.array_equal(
        all_ranks(Reversed(model.config, model.graph), shard)[0][0], rivals - above - tied
    )


def test_recency_fails_rather_than_round(monkeypatch):
    model, shard = fitted("recency", world())
    monkeypatch.setattr(heuristics, "_EXACT", 151**2)

    assert max(every_score(model, shard, UNTIL[-1]).values()) < 151**2
    model, _ = fitted("recency", world(), order="LP-GR")
    with pytest.raises(ValueError, match="cannot be scored exactly"):
        every_score(model, shard, UNTIL[-1])


@pytest.mark.parametrize("order", ["", "LR-LR", "LR,GR", "lr"])
def test_an_order_names_known_heuristics_once(order):
    with pytest.raises(ValidationError, match="LR, GR, LP, GP"):
        RecencyConfig(order=order)


@pytest.mark.parametrize("decay", [1e-9, 0.5, 1.0])
def test_poptrack_can_decay_with_every_strictly_later_event(decay):
    data = world()
    model, shard = fitted("poptrack", data, decay=decay, decay_every=1)

    for until in UNTIL:
        past, expected = [e for e in listed(data.events) if e[3] < until], np.zeros((2, NODES))
        for _, rel, dst, time in past:
            expected[rel, dst] += decay ** (sum(other[3] > time for other in past) / 200)
        scores = every_score(model, shard, until)
        counts = [expected[triple[1:]] for triple in scores]
        np.testing.assert_allclose(np.exp(list(scores.values())), counts, rtol=1e-12)
        assert ranks(scores.values()) == ranks(counts)


def test_poptrack_decays_once_a_batch_and_sees_its_own_batch():
    rows = random_rows(0, 900, NODES) | {"time": np.arange(900)}
    model, shard = fitted("poptrack", dataset_of(rows, NODES, (700, 800), 2), decay=0.5)
    counts = np.zeros(NODES)

    for start in range(0, 800, 200):
        for stop in (start + 70, start + 200):
            expected = counts + np.bincount(rows["dst"][start:stop], minlength=NODES)
            scores = every_score(model, shard, stop)
            np.testing.assert_allclose(np.exp([scores[0, 0, v] for v in range(NODES)]), expected)
        counts = expected * 0.5


def test_poptrack_keeps_apart_counts_that_would_underflow():
    rows = {"src": np.zeros(900), "dst": np.minimum(np.arange(900), 2), "time": np.arange(900)}
    data = dataset_of(rows, NODES, (700, 800), 2)
    model, shard = fitted("poptrack", data, decay=1e-300, decay_every=1)

    scores = every_score(model, shard, 900)

    assert scores[0, 0, 2] > scores[0, 0, 1] > scores[0, 0, 0] > scores[0, 0, 3]


def test_edgebank_ignores_relations_and_edgebank_rx_does_not():
    data = world(events=60)
    past = {event[:3] for event in listed(data.events) if event[3] < UNTIL[3]}

    def remembered(name, **params):
        scores = every_score(*fitted(name, data, **params), UNTIL[3])
        return {triple for triple, score in scores.items() if score}

    assert remembered("edgebank") == {(u, rel, v) for u, _, v in past for rel in (0, 1)} != past
    assert remembered("edgebank-rx") == remembered("edgebank", relations=True) == past


@pytest.mark.parametrize("window", [None, 0.2])
def test_edgebank_s_counts_across_relations_equal_scoring_every_node(window, monkeypatch):
    model, shard = fitted("edgebank", knowledge_graph(events=120), window=window)

    counted = all_ranks(model, shard)
    monkeypatch.setattr(type(model), "tally", Model.tally)

    assert np.array_equal(counted, all_ranks(model, shard))


@pytest.mark.parametrize("name", MODELS)
def test_no_search_trains_a_time_encoding_above_the_published_rate(name):
    entry = ModelEntry.model_validate({"name": name, "params": "search"})
    # TPNet encodes the logarithm of an age, which needs no low frequency.
    if "learn_time" in entry.config.model_fields and name != "tpnet":
        assert entry.space["lr"].high > 1e-4
        assert entry.space["learn_time"] == (False,)
