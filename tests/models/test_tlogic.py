"""TLogic against plain loops that list every walk and grounding."""

import math
from collections import Counter, defaultdict
from itertools import product

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from tests.support import ALL, fitted, knowledge_graph, listed, small_spec
from tgsweep.checks.harness import stepper_of
from tgsweep.data.shards import EvalSet, Shard
from tgsweep.evaluation.protocol import Validation
from tgsweep.evaluation.steps import run_to_end
from tgsweep.graph.history import History
from tgsweep.models.tkg.tlogic import model as tlogic
from tgsweep.models.tkg.tlogic.grounding import ground
from tgsweep.models.tkg.tlogic.rules import propose
from tgsweep.trial.run import run_job
from tgsweep.trial.spec import Job


def pattern_of(entities):
    return tuple(entities.index(each) for each in entities)


def groundings(facts, body, start=None):
    """(entities, times) of every path with these relations whose times never fall."""
    paths = [((s, o), (t,)) for s, r, o, t in facts if r == body[0] and start in (None, s)]
    for rel in body[1:]:
        paths = [
            ((*entities, o), (*times, t))
            for entities, times in paths
            for s, r, o, t in facts
            if (s, r) == (entities[-1], rel) and t >= times[-1]
        ]
    return paths


def latest_beginnings(facts, body, pattern, start):
    ends = {}
    for entities, times in groundings(facts, body, start):
        if all(entities[place] == entities[first] for place, first in enumerate(pattern)):
            ends[entities[-1]] = max(times[0], ends.get(entities[-1], times[0]))
    return ends


def unpadded(rules):
    for head, body, pattern, confidence in zip(*(each.tolist() for each in rules), strict=True):
        yield head, [r for r in body if r >= 0], tuple(p for p in pattern if p >= 0), confidence


@pytest.mark.parametrize("seed", range(4))
def test_groundings_equal_brute_force(seed):
    data, random = knowledge_graph(seed, nodes=6, events=90), np.random.default_rng(seed)
    patterns = sorted({pattern_of(each) for n in (2, 3, 4) for each in product(range(n), repeat=n)})
    rows = [
        (random.integers(3), random.choice([0, 9, 40]), random.integers(3, size=len(p) - 1), p)
        for p in patterns * 25
    ]
    src, time = (torch.tensor([row[place] for row in rows]) for place in (0, 1))
    body = torch.tensor([[*row[2], -1, -1][:3] for row in rows])
    pattern = torch.tensor([[*row[3], -1, -1][:4] for row in rows])
    past = History(Shard.build(data).index, time).facts()

    ends = ground(past, src, body, pattern, 6)

    actual = sorted(zip(*(x.tolist() for x in (*ends[:2], past.time_of(ends.began))), strict=True))
    expected = []
    for row, (start, until, rels, equal) in enumerate(rows):
        past = [fact for fact in listed(data.events) if fact[3] < until]
        expected += [(row, *end) for end in latest_beginnings(past, rels, equal, start).items()]
    assert actual == sorted(expected)
    assert len(expected) > 200


def plain_scores(model, facts, training, src, rel, time, step):
    config, lists = model.config, defaultdict(list)
    oldest = -math.inf if config.window is None else time - config.window * step
    facts = [fact for fact in facts if oldest <= fact[3] < time]
    for head, body, pattern, confidence in unpadded(model.rules):
        if head == rel and (ends := latest_beginnings(facts, body, pattern, src)):
            for node, began in ends.items():
                recency = math.exp(config.decay * (began - time) / step)
                score = np.float32(config.alpha * confidence + (1 - config.alpha) * recency)
                lists[node] = sorted([*lists[node], float(score)], reverse=True)
            leading = sorted(lists.values(), reverse=True)[: config.top_k]
            if len(set(map(tuple, leading))) == config.top_k:
                break
    if lists:
        return [1 - math.prod(1 - f for f in lists.get(node, [])) for node in range(12)]
    objects = [o for _, r, o, _ in training if r == rel] or [o for _, _, o, _ in training]
    return [objects.count(node) / len(objects) for node in range(12)]


@pytest.mark.parametrize(
    "params",
    [
        {"top_k": 4},
        {"top_k": 6, "alpha": 1},
        {"top_k": 20, "alpha": 0, "window": 12, "decay": 0.5},
        {"window": 1},
    ],
)
def test_scores_equal_the_rules_applied_one_by_one(params):
    data = knowledge_graph(events=110, step=24)
    model, shard = fitted("tlogic", data, **params)
    facts = listed(data.events)
    asked = facts[data.span("val").start :: 2]
    src, rel, _, time = torch.tensor(asked).T.contiguous()

    scores = model.score_all(History(shard.index, time), src, rel, time)

    training = facts[: data.span("train").stop]
    expected = [plain_scores(model, facts, training, s, r, t, 24) for s, r, _, t in asked]
    np.testing.assert_allclose(scores, expected, atol=1e-6)
    assert len(model.rules.head) > 30


def test_a_relation_unseen_in_training_falls_back_on_all_objects():
    data = knowledge_graph(events=110)
    model, shard = fitted("tlogic", data)
    model.trained_until.fill_(int(data.events.time[0]) + 1)
    model.set_extra_state([each[:0] for each in model.rules])
    training = [fact for fact in listed(data.events) if fact[3] < model.trained_until]
    rel, time = torch.arange(4), torch.full((4,), 35)

    scores = model.score_all(History(shard.index, time), rel, rel, time)

    assert len({fact[1] for fact in training}) < 4
    expected = [plain_scores(model, [], training, r, r, 35, 1) for r in range(4)]
    np.testing.assert_allclose(scores, expected)


def test_with_enough_samples_confidence_is_the_share_of_all_groundings():
    data = knowledge_graph(nodes=7, events=70)
    model, _ = fitted("tlogic", data, walks=6, samples=20_000, min_confidence=0.0, min_support=1)
    training = listed(data.events)[: data.span("train").stop]

    for head, body, pattern, confidence in unpadded(model.rules):
        free = pattern == tuple(range(len(pattern)))
        paths = {x for x in groundings(training, body) if free or pattern_of(x[0]) == pattern}
        confirmed = [
            any(f[:3] == (x[0], head, x[-1]) and f[3] > times[-1] for f in training)
            for x, times in paths
        ]
        assert confidence == pytest.approx(np.mean(confirmed))
    assert {len(body) for _, body, _, _ in unpadded(model.rules)} == {1, 2, 3}


@pytest.mark.parametrize("by_time", [False, True])
@pytest.mark.parametrize("length", [1, 3])
def test_walks_follow_their_transition_odds(by_time, length):
    data, tries = knowledge_graph(nodes=4, events=45, step=3), 60_000
    facts = listed(data.events)
    starts = [fact for fact in facts if fact[1] == 1]
    walks = [([fact], 1 / len(starts)) for fact in starts]
    for step in range(length):
        longer = []
        for path, chance in walks:
            s, r, o, t = path[-1]
            options = [
                fact
                for fact in facts
                if fact[0] == o
                and (fact[3] <= t if step else fact[3] < t)
                and fact != (o, (r + 2) % 4, s, t)
                and (step < length - 1 or fact[2] == path[0][0])
            ]
            odds = [math.exp((fact[3] - t) / 3 * by_time) for fact in options]
            longer += [
                ([*path, f], chance * w / sum(odds)) for f, w in zip(options, odds, strict=True)
            ]
        walks = longer
    expected = Counter()
    for path, chance in walks:
        body = [(fact[1] + 2) % 4 for fact in path[:0:-1]]
        expected[*body, *pattern_of([fact[2] for fact in path[::-1]]), 1] += chance * tries

    head, random = torch.ones(tries, dtype=torch.int64), torch.Generator().manual_seed(0)
    found = propose(Shard.build(data).index.facts, head, length, by_time, random)

    actual = Counter(map(tuple, found.tolist()))
    common = [rule for rule in expected if expected[rule] >= 5]
    cells = [[each[rule] for rule in common] for each in (actual, expected)]
    assert actual.keys() <= expected.keys()
    assert chisquare(*([*each, tries - sum(each)] for each in cells)).pvalue > 0.001


def test_a_grid_learns_and_grounds_each_rule_set_once(monkeypatch):
    data, calls = knowledge_graph(), Counter()
    for name in ("learn", "ground"):
        original = getattr(tlogic, name)
        monkeypatch.setattr(tlogic, name, lambda *a, n=name, f=original: calls.update([n]) or f(*a))
    shard, ranking = Shard.build(data), Validation(metric="mrr", negatives=ALL)
    eval_sets = {("val", ALL): EvalSet.build(shard, "val", ALL)}
    jobs = [
        Job(small_spec("tlogic", 0, ranking, top_k=top_k, window=window, alpha=alpha))
        for top_k, window, alpha in product((20, 3), (None, 5), (0, 1))
    ]

    shared = [run_to_end(run_job(jobs[0], shard, eval_sets)).training.validation]
    after_one = calls.copy()
    shared += [run_to_end(run_job(job, shard, eval_sets)).training.validation for job in jobs[1:]]

    assert calls == after_one
    assert calls["learn"] == 1
    assert shared == [run_to_end(stepper_of(job, data)).training.validation for job in jobs]
    fresh = Shard.build(data)  # in this order, later trials need rules that earlier ones skipped
    outcomes = (run_to_end(run_job(job, fresh, eval_sets)) for job in jobs[::-1])
    backwards = [outcome.training.validation for outcome in outcomes]
    assert backwards == shared[::-1]
