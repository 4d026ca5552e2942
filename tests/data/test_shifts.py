"""The shift generators and their oracle, against the paper's weights written out fact by fact."""

import copy
import math
from collections import Counter
from itertools import permutations, product

import numpy as np
import pytest
import torch
from pydantic import TypeAdapter, ValidationError
from scipy.stats import chisquare

from tests.support import ALL, generated, listed
from tgsweep.checks.harness import predict, trained
from tgsweep.data.catalog import Source
from tgsweep.data.shards import Shard
from tgsweep.data.synthetic.mechanisms import lay_out
from tgsweep.data.synthetic.shifts import Sampler
from tgsweep.errors import InputError
from tgsweep.evaluation.metrics import measure
from tgsweep.evaluation.slices import signal_slices
from tgsweep.graph.history import History
from tgsweep.graph.queries import Queries
from tgsweep.trial.run import build_model
from tgsweep.trial.spec import TrialSpec

TINY = {"entities": 5, "relations": 2, "timestamps": 10, "facts": 2}
UNIVERSE = [(s, r, o) for s, o in permutations(range(5), 2) for r in range(2)]
SUPPORTS = {"high_entities": 2, "low_entities": 2, "high_relations": 1, "low_relations": 2}
SUPPORTS |= {f"{key}_after": value for key, value in SUPPORTS.items()} | {"high_entities_after": 3}
BREAK, GRADUAL = {"regime": "break", "break_at": 5}, {"regime": "gradual", "break_at": 5, "ramp": 5}
CASES = {
    "null": {"generator": "null"},
    "recurrence": {"generator": "recurrence", "strength": 1.5, "decay": 0.8},
    "recurrence-break": {"generator": "recurrence", "strength": 1, "strength_after": 2, **BREAK},
    "recurrence-gradual": {
        "generator": "recurrence",
        "strength": 1,
        "strength_after": 2,
        **GRADUAL,
    },
    "homophily-break": {
        "generator": "homophily",
        "classes": 2,
        "strength": 2,
        "reshuffle": 1,
        **BREAK,
    },
    "homophily-gradual": {"generator": "homophily", "classes": 2, "strength_after": 1, **GRADUAL},
    "periodicity-break": {"generator": "periodicity", **SUPPORTS, **BREAK},
    "periodicity-gradual": {"generator": "periodicity", **SUPPORTS, **GRADUAL},
    "degree": {"generator": "degree", "rerank": 0, **BREAK},
    "burst": {"generator": "burst", "newcomers": 0.4, "burst": 3, **BREAK},
}


def score_of(name, data, **protocol):
    spec = TrialSpec(data="", model=name, params={}, seed=None)
    return predict(spec, data, negatives=ALL, **protocol)


def paper_weights(config, truth, history, time):
    """Only the latent draws come from `truth`: classes, supports, ranks and who is forgotten."""
    ramp = {"persistent": math.inf, "break": 1, "gradual": config.ramp}[config.regime]
    shifted = min(1, max(0, (time - config.shift_time + 1) / ramp))

    def weight(fact, after):
        s, r, o = fact
        strata = np.flatnonzero(truth.scale[-1 if after else 1])
        if config.generator == "homophily":
            classes = truth.block[strata[-1]]
            strength = config.strength_after if after and config.strength_after else config.strength
            return math.exp(strength * (classes[s] == classes[o]))
        if config.generator == "periodicity":
            label = (config.pattern_after if after else config.pattern)[(time - 1) % 4]
            [stratum] = np.flatnonzero(
                truth.scale[{"H": (1, 10), "L": (2, 11), "N": (3, 9)}[label][after]]
            )
            return float(truth.allowed[stratum, r] and truth.activity[stratum, [s, o]].all())
        if config.generator == "degree":
            rank = (-truth.activity[0]).argsort().argsort() + 1
            return float(rank[s] * rank[o]) ** -(1.0 if after else 0.5)
        if config.generator == "burst":
            return (3 if after else 0) ** (truth.activity[0, [s, o]] == 0).sum()
        return 1

    sides = [np.array([weight(fact, after) for fact in UNIVERSE], float) for after in (0, 1)]
    weights = (1 - shifted) * sides[0] / sides[0].sum() + shifted * sides[1] / sides[1].sum()
    if config.generator == "recurrence":
        strength = config.strength + shifted * ((config.strength_after or 0) - config.strength)
        for place, fact in enumerate(UNIVERSE):
            reset = truth.reset_time(*np.array(fact)[:, None])[0]
            ages = [time - t for *x, t in history if tuple(x) == fact and not t < reset <= time]
            weights[place] *= math.exp(strength * sum(config.decay**age for age in ages))
    return weights / weights.sum()


def settings(case):
    return TypeAdapter(Source).validate_python(TINY | {"timestamps": 12} | CASES[case])


@pytest.mark.parametrize("case", CASES)
def test_snapshots_follow_the_weights_without_replacement(case):
    config, random, draws = settings(case), np.random.default_rng(1), 2500
    truth = lay_out(config, random)
    sampler, history = Sampler(truth), []
    for time in range(1, 6):
        drawn = np.stack(sampler.graph.unpack(sampler.advance(time, 2, random)), 1).tolist()
        history += [(*fact, time) for fact in drawn]
    weights = dict(zip(UNIVERSE, paper_weights(config, truth, history, 6), strict=True))
    expected = Counter()  # a second fact cannot have the first one's ordered pair
    for first, second in product(UNIVERSE, repeat=2):
        if first[::2] != second[::2]:
            left = sum(weights[each] for each in UNIVERSE if each[::2] != first[::2])
            expected[first, second] = draws * weights[first] * weights[second] / left

    triples = np.array([copy.copy(sampler).advance(6, 2, random) for _ in range(draws)])

    facts = np.stack(sampler.graph.unpack(triples), -1).tolist()
    actual = Counter((tuple(first), tuple(second)) for first, second in facts)
    assert actual.keys() <= (+expected).keys()
    for part in (lambda a, b: a, lambda a, b: b, lambda a, b: (a[0], b[2], a[1] == b[1])):
        cells = [Counter(), Counter()]
        for key, side in product(+expected, (0, 1)):
            cells[side][part(*key)] += (actual, expected)[side][key]
        common = [key for key, count in cells[1].items() if count >= 5]
        counts = [[cell[key] for key in common] for cell in cells]
        rest = [draws - sum(each) for each in counts]
        counts = [
            [*each, left] if rest[1] > 1e-6 else each
            for each, left in zip(counts, rest, strict=True)
        ]
        assert chisquare(*counts).pvalue > 0.001


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("until", [6, 4])  # the second as under frozen history
def test_the_oracle_scores_the_log_of_those_weights_from_the_past_it_is_given(case, until):
    config = settings(case)
    data = generated(**config.model_dump(exclude_unset=True), seed=2)
    shard, (src, rel, dst) = Shard.build(data), torch.tensor(UNIVERSE).T.contiguous()
    oracle = build_model(TrialSpec(data="", model="oracle", params={}, seed=None), shard)
    history = [fact for fact in listed(data.events) if fact[3] < until]
    past, time = History(shard.index, src * 0 + until), src * 0 + 6

    forward = oracle.score(past, Queries(src, rel, time, torch.stack([dst, src], 1)))
    backward = oracle.score(past, Queries(dst, rel + 2, time, src[:, None]))

    expected = paper_weights(config, data.stream.truth, history, 6)
    np.testing.assert_allclose(forward[:, 0].softmax(0), expected, atol=1e-12)
    torch.testing.assert_close(backward, forward[:, :1])
    assert (forward[:, 1] <= forward[:, 0].min()).all()  # the subject itself


# Test MRR in percent, from a separate program: mean and s.d. over 12 generation seeds.
@pytest.mark.parametrize(
    ("generator", "regime", "expected"),
    [
        ("recurrence", "persistent", {"oracle": (20.22, 2.93), "edgebank-rx": (19.42, 2.88)}),
        ("recurrence", "break", {"oracle": (13.63, 2.43), "edgebank-rx": (12.96, 2.37)}),
        ("homophily", "persistent", {"oracle": (27.28, 0.25), "edgebank-rx": (2.15, 0.34)}),
        ("homophily", "break", {"oracle": (27.27, 0.30), "edgebank-rx": (1.48, 0.26)}),
        ("periodicity", "persistent", {"oracle": (8.29, 0.01), "edgebank-rx": (7.09, 0.17)}),
        ("periodicity", "break", {"oracle": (5.83, 0.00), "edgebank-rx": (3.38, 0.22)}),
    ],
)
def test_the_paper_s_regimes_give_known_values(generator, regime, expected):
    datasets = [generated(generator, seed, regime=regime) for seed in range(12)]

    for name, (mean, spread) in expected.items():
        empty = trained(
            TrialSpec(data="", model=name, params={}, seed=None), datasets[0]
        ).checkpoint
        values = [100 * measure(score_of(name, data, checkpoint=empty), "mrr") for data in datasets]
        print(f"{generator} {regime} {name}: {np.mean(values):.2f} ({np.std(values, ddof=1):.2f})")
        assert np.mean(values) == pytest.approx(mean, abs=max(0.05, 1.5 * spread))
    assert round(100 * measure(score_of("random", datasets[0]), "mrr"), 2) == 0.34
    assert (datasets[0].val_time, datasets[0].test_time, len(datasets[0].events)) == (
        71,
        86,
        20_000,
    )


def test_the_oracle_by_signal_is_the_paper_s_table_a4():
    data = generated("periodicity", regime="break")

    slices = signal_slices(score_of("oracle", data), data.stream.truth.signal)

    values = {name: 100 * measure(part, "mrr") for name, part in slices}
    assert values == pytest.approx({"signal:H": 5.71, "signal:L": 7.95, "signal:N": 0.34}, abs=0.03)


@pytest.mark.parametrize("name", ["oracle", "edgebank", "recurrency"])
def test_nothing_beats_chance_on_null_data(name):
    mrr = np.mean([measure(score_of(name, generated("null", seed)), "mrr") for seed in range(3)])

    assert mrr < 0.00336 + 3 * 0.0254 / math.sqrt(4500)  # standard errors, over distinct facts


def test_a_community_break_deals_out_half_of_the_classes():
    truth = generated("homophily", regime="break").stream.truth
    before, after = (truth.block[np.flatnonzero(truth.scale[time])[-1]] for time in (66, 67))

    same = [each[:, None] == each for each in (before, after)]

    assert set(np.bincount(before)) == set(np.bincount(after)) == {10}
    assert len(set(before[before != after])) == 125
    assert (same[0] & ~same[1]).sum() / (2500 * 9) == pytest.approx(0.5, abs=0.01)


def test_periodic_supports_are_disjoint_and_nested():
    events = generated("periodicity", regime="break", timestamps=400).events

    def entities(times):
        return set(events.src[np.isin(events.time, times)])

    high, low = (entities(range(first, 268, 4)) for first in (1, 2))
    later_high, later_low = (entities(range(first, 401, 4)) for first in (270, 271))

    assert list(map(len, (high, low, later_high, later_low))) == [30, 45, 90, 60]
    assert high < later_high
    assert low < later_low
    assert not later_high & later_low


def test_forgetting_hits_the_stated_share_and_spreads_over_a_ramp():
    truth = generated("recurrence", regime="gradual", forget=0.4, ramp=4).stream.truth

    resets = truth.reset_time(*np.random.default_rng(0).integers(2500, size=(3, 40_000)))

    times, counts = np.unique(resets, return_counts=True)
    assert times.tolist() == [67, 68, 69, 70, 101]
    assert counts / 40_000 == pytest.approx([0.1, 0.1, 0.1, 0.1, 0.6], abs=0.01)


def test_newcomers_are_unseen_until_they_burst():
    data = generated("burst", facts=2000)
    events, new = data.events, data.stream.truth.activity[0] == 0

    def share(start, stop):
        return new[events.src[(events.time >= start) & (events.time < stop)]].mean()

    assert (new.sum(), share(1, 86)) == (250, 0)
    assert (share(86, 91), share(91, 101)) == pytest.approx((2500 / 4750, 0.1), abs=0.015)


def test_a_degree_shift_moves_the_hubs_and_makes_them_larger():
    events = generated("degree", facts=500, rerank=1).events

    before, after = (
        np.bincount(events.src[at]) / at.sum() for at in (events.time < 67, events.time >= 67)
    )

    assert after.max() > 5 * before.max()
    assert after.argmax() != before.argmax()


@pytest.mark.parametrize(
    "options",
    [
        {"generator": "null", "entities": 6, "facts": 30},  # every pair, in every snapshot
        {"generator": "recurrence", "strength": 100, "decay": 1, "entities": 40},
        {"generator": "homophily", "strength": 100, "entities": 40, "classes": 20},
        {"generator": "null", "entities": 1_000_000, "relations": 1000, "timestamps": 10},
    ],
)
def test_extreme_settings_still_give_distinct_pairs(options):
    data = generated(**options)
    facts = [
        (s, o, t) for s, r, o, t in listed(data.events) if r < data.stream.graph.relations // 2
    ]

    assert (
        len(set(facts)) == len(facts) == options.get("facts", 100) * options.get("timestamps", 100)
    )
    assert all(s != o for s, o, _ in facts)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"generator": "homophilly"}, "did you mean 'homophily'"),
        ({"generator": "homophily", "reshuffle": 0.1}, "no effect on a persistent regime"),
        ({"generator": "homophily", "regime": "break", "ramp": 3}, "no effect on a break"),
        ({"generator": "homophily", "entities": 100}, "250 classes need"),
        ({"generator": None, "regime": "break"}, "nothing would shift"),
        ({"generator": "recurrence", "regime": "break", "break_at": 101}, "one of the 100"),
        ({"generator": "recurrence", "timestamps": 50_000, "facts": 1000}, "over the limit"),
        ({"generator": "null", "facts": 10**9}, "over the limit"),
        ({"generator": "null", "discretise": 2}, "own times"),
        ({"generator": "periodicity", "entities": 70}, "need 75 entities"),
        ({"generator": "periodicity", "facts": 900}, "timestamp 1 allows 870 ordered pairs"),
    ],
)
def test_impossible_or_idle_settings_are_named(options, message):
    with pytest.raises((ValidationError, InputError), match=message):
        generated(**options)
