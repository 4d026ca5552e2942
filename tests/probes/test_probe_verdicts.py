"""Each probe's verdict on scorers whose behaviour is known by construction."""

from functools import cache

import pytest
import torch

from tgsweep.data.shards import EvalSet, Shard
from tgsweep.evaluation.steps import revealed_span
from tgsweep.graph.hashing import keyed_hash
from tgsweep.models.base import Model
from tgsweep.models.configs import EdgeBankConfig
from tgsweep.models.heuristics import EdgeBank, Random
from tgsweep.probes.catalog import PROBES, ProbeTask
from tgsweep.probes.scorer import ProbeScorer
from tgsweep.reduce.scorecard import judge

SIZES = {
    "density": {"ratios": [1, 2]},
    "persistence": {"seeds": 2, "repeats": [3, 5]},
    "periodicity": {"seeds": 2, "repeats": 3},
    "recency": {"seeds": 2},
    "homophily": {"seeds": 2, "nodes": 200, "steps": 10, "likely": 0.02, "unlikely": 0.004},
    "preferential_attachment": {"seeds": 2, "nodes": 200, "steps": 10, "edges": 200},
}


def scorer(function, kind="logit"):
    class Scorer(Model):
        scale = kind

        def fit(self, training):
            self.training_events = training

        def score(self, past, queries):
            return function(self, past, queries).float().expand_as(queries.candidates)

    return Scorer


def met(past, queries, within=None, reverse=False):
    ends = (queries.src[:, None], queries.candidates)[:: -1 if reverse else 1]
    return past.has_met(ends[0], queries.rel[:, None], ends[1], within).float()


def age(model, past, queries):
    """Of the pair's last contact among the source's latest, or infinite."""
    recent = past.neighbors(queries.src, 40)
    match = (queries.candidates[:, :, None] == recent.node[:, None]) & recent.valid[:, None]
    ages = (queries.time[:, None] - recent.time).float()[:, None]
    return ages.where(match, torch.inf).amin(-1)


def fresh(model, past, queries):
    return 4 / age(model, past, queries).sqrt()


def by_step(model, past, queries):
    """Uses the order of the steps, and nothing within the one that is under way."""
    if model.training_events.time[-1] > 1000:  # continuous times
        return torch.zeros(()).expand_as(queries.candidates)
    return fresh(model, past, queries)


def trained_pairs(model, past, queries):
    events, nodes = model.training_events, model.graph.nodes
    return torch.isin(
        queries.src[:, None] * nodes + queries.candidates, events.src * nodes + events.dst
    )


def density_times(factor):
    def score(model, past, queries):
        events, nodes = model.training_events, model.graph.nodes
        return torch.tensor(factor * len(events.time) / len(events.time.unique()) / nodes**2)

    return scorer(score, "probability")


def cyclic(model, past, queries):
    """A pair is due again after as many steps as the graph has distinct snapshots."""
    events = model.training_events
    sizes = {
        tuple(events.src[events.time == t].sort().values.tolist()) for t in events.time.unique()
    }
    nodes, period = model.graph.nodes, len(sizes)
    keys = (events.time % period * nodes + events.src) * nodes + events.dst
    asked = ((queries.time % period * nodes + queries.src) * nodes)[:, None] + queries.candidates
    return 8.0 * torch.isin(asked, keys) - 4


def by_group(sharpness, tilt=0.0):
    """At 1, the log-odds that even odds of a negative would teach."""

    def score(model, past, queries):
        events = model.training_events

        def group(history, nodes):
            return history.node_features(nodes).argmax(-1)

        share = (group(events.past, events.src) == group(events.past, events.dst)).float().mean()
        source = group(past, queries.src)[:, None]
        like = source == group(past, queries.candidates)
        return sharpness * (2 * torch.where(like, share, 1 - share)).log() + tilt * (
            source + group(past, queries.candidates) - 1
        )

    return score


def by_degree(power):
    def score(model, past, queries):
        events = model.training_events
        degree = torch.cat([events.src, events.dst]).bincount().log()
        return power * (
            degree[queries.src][:, None] + degree[queries.candidates] - 2 * degree.mean()
        )

    return score


def noise(model, past, queries):
    draws = keyed_hash(queries.src[:, None], queries.candidates, queries.time[:, None]) / 2**63
    return 8 * draws - 4


@cache
def shards(name):
    probe = PROBES[name].model_validate({"name": name, **SIZES.get(name, {})})
    return [(case, Shard.build(case.build())) for case in probe.cases([])]


def verdict(name, kind):
    rows = []
    for case, shard in shards(name):
        model = kind(EdgeBankConfig(), shard.index.graph)
        model.fit(revealed_span(shard.index, shard.spans["train"]))
        negatives = ProbeTask(probe=name).negatives
        scorer = ProbeScorer(model, shard, negatives and EvalSet.build(shard, "test", negatives))
        rows += (
            {**case._asdict(), "seed": 0, **each._asdict()} for each in PROBES[name].measure(scorer)
        )
    return judge(PROBES[name], rows)["verdict"]


KNOWN = {
    "granularity": {
        "yes": [scorer(fresh), scorer(fresh, "rank")],
        "limited": [scorer(by_step)],
        "no": [scorer(trained_pairs)],
    },
    "direction": {
        "yes": [EdgeBank, scorer(lambda _, p, q: 0.01 * met(p, q), "rank")],
        "no": [
            scorer(lambda _, p, q: 3 * met(p, q).maximum(met(p, q, reverse=True))),
            scorer(lambda _, p, q: 0.01 * met(p, q)),  # too faint to change a decision
        ],
    },
    "density": {
        "yes": [density_times(1)],
        "limited": [density_times(3), density_times(1 / 3)],
        "no": [density_times(10), density_times(0), EdgeBank],
        "n/a": [scorer(fresh, "rank")],
    },
    "persistence": {
        "yes": [EdgeBank, scorer(lambda _, p, q: 5 + met(p, q), "rank")],
        "limited": [scorer(lambda _, p, q: met(p, q) * (q.src[:, None] % 2) - 0.5)],
        "no": [scorer(lambda _, p, q: 5 + met(p, q)), scorer(lambda _, p, q: met(p, q) - 5)],
    },
    "periodicity": {
        "yes": [scorer(cyclic), scorer(cyclic, "rank")],
        "limited": [scorer(lambda m, p, q: cyclic(m, p, q) / 4 + noise(m, p, q))],
        "no": [EdgeBank, scorer(fresh)],
    },
    "recency": {
        "yes": [scorer(fresh), scorer(lambda m, p, q: fresh(m, p, q) / 1000, "rank")],
        "limited": [scorer(lambda m, p, q: fresh(m, p, q) + noise(m, p, q))],
        "no": [
            EdgeBank,
            scorer(lambda m, p, q: -fresh(m, p, q)),
            scorer(lambda m, p, q: fresh(m, p, q) / 1000),
        ],
    },
    "homophily": {
        "yes": [scorer(by_group(1)), scorer(by_group(0.01), "rank")],
        "limited": [scorer(by_group(2.5)), scorer(by_group(0.4))],
        "no": [scorer(by_group(-1)), scorer(by_group(0.1)), scorer(by_group(0, tilt=2))],
    },
    "preferential_attachment": {
        "yes": [scorer(by_degree(1)), scorer(by_degree(0.001), "rank")],
        "limited": [scorer(lambda m, p, q: by_degree(0.5)(m, p, q) + noise(m, p, q))],
        "no": [EdgeBank, scorer(by_degree(-1)), scorer(by_degree(0.001))],
    },
}


@pytest.mark.parametrize(
    ("name", "expected"), [(name, expected) for name in PROBES for expected in KNOWN[name]]
)
def test_a_scorer_built_with_or_without_the_property_is_judged_so(name, expected):
    scorers = KNOWN[name][expected]

    assert [verdict(name, kind) for kind in scorers] == [expected] * len(scorers)


@pytest.mark.parametrize("name", PROBES)
def test_a_constant_or_a_noisy_scorer_gets_no_on_everything(name):
    assert verdict(name, Random) == verdict(name, scorer(noise)) == "no"
