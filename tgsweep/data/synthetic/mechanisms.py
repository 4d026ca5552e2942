"""Turning a shift generator's settings into the weight of every fact at every time."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tgsweep.data.synthetic.configs import Homophily, Periodicity, Recurrence, Shift
from tgsweep.errors import InputError
from tgsweep.graph.truth import Truth


class Stratum(NamedTuple):
    """Facts of one weight: those of an allowed relation between two members of one block."""

    weight: float
    block: np.ndarray  # [N]
    member: np.ndarray  # [N] bool
    allowed: np.ndarray  # [R] bool


Mechanism = Callable[[bool, str], list[Stratum]]  # after the shift or not, and the signal's label


def lay_out(config: Shift, random: np.random.Generator) -> Truth:
    """Compute all weights. In a gradual shift, the later regime has a growing share of them."""
    time = np.arange(config.timestamps + 1)
    ramp = config.ramp if config.regime == "gradual" else 1
    shifted = ((time - config.shift_time + 1) / ramp).clip(0, 1) * (config.regime != "persistent")
    mechanism, activity_of = _mechanism(config, random), _activity(config, random)

    # When each phase holds, and with what share.
    shares: dict[tuple[bool, str, bool], np.ndarray] = {}
    signal = [""] * len(time)
    for now in range(1, len(time)):
        both = enumerate([1 - shifted[now], shifted[now]])
        sides = {after: share for after, share in both if share}
        labels = {after: _label(config, bool(after), now) for after in sides}
        signal[now] = "/".join(dict.fromkeys(labels.values()))
        bursting = bool(config.newcomers) and now < config.shift_time + config.burst_length
        for after, share in sides.items():
            phase = (bool(after), labels[after], bool(after) and bursting)
            if phase not in shares:
                shares[phase] = np.zeros(len(time))
            shares[phase][now] = share

    columns: list[tuple[np.ndarray, ...]] = []
    for (after, label, bursting), when in shares.items():
        strata, general = mechanism(after, label), activity_of(after, bursting)
        active = [general * each.member for each in strata]
        pairs = max(pair_count(s.block, a) for s, a in zip(strata, active, strict=True))
        if pairs < config.facts:
            raise InputError(
                f"timestamp {when.nonzero()[0][0]} allows {pairs:,} ordered pairs, and `facts` "
                f"asks for {config.facts:,}; a pair has one relation in a timestamp"
            )
        masses = [
            s.weight * s.allowed.sum() * subject_weights(s.block, a).sum()
            for s, a in zip(strata, active, strict=True)
        ]
        columns += [
            (each.block, activity, each.allowed, when * each.weight / sum(masses))
            for each, activity, mass in zip(strata, active, masses, strict=True)
            if mass > 0
        ]
    block, activity, allowed, scale = map(np.stack, zip(*columns, strict=True))

    strength, decay, forgotten = 0 * shifted, np.array(1.0), 0 * shifted
    if isinstance(config, Recurrence):
        later = config.strength if config.strength_after is None else config.strength_after
        strength = config.strength + shifted * (later - config.strength)
        decay, forgotten = np.array(config.decay), shifted * config.forget
    key, signals = np.array(random.integers(2**62)), np.array(signal)
    return Truth(block, activity, allowed, scale.T, strength, decay, forgotten, key, signals)


def subject_weights(block: np.ndarray, activity: np.ndarray) -> np.ndarray:  # [N]
    """The total weight of the pairs that have each entity as their subject."""
    return activity * (np.bincount(block, activity)[block] - activity).clip(0)


def pair_count(block: np.ndarray, activity: np.ndarray) -> int:
    sizes = np.bincount(block[activity > 0])
    return int(sizes @ (sizes - 1))


def _label(config: Shift, after: bool, time: int) -> str:
    if not isinstance(config, Periodicity):
        return ""
    pattern = config.pattern_after if after else config.pattern
    return pattern[(time - 1) % len(pattern)]


def _mechanism(config: Shift, random: np.random.Generator) -> Mechanism:
    size = config.entities
    one_block, everyone = np.zeros(size, np.int64), np.ones(size, bool)
    uniform = Stratum(1.0, one_block, everyone, np.ones(config.relations, bool))
    if isinstance(config, Homophily):
        before = random.permutation(size) % config.classes
        moved = random.permutation(config.classes) < round(config.reshuffle * config.classes)
        classes = (before, _shuffled(before, moved[before], random))
        later = config.strength if config.strength_after is None else config.strength_after
        extra = (math.expm1(config.strength), math.expm1(later))
        strata = [uniform._replace(weight=w, block=b) for w, b in zip(extra, classes, strict=True)]
        return lambda after, _: [uniform, strata[after]]
    if isinstance(config, Periodicity):
        # H takes the front of one order and L its back: disjoint, and nested as either grows.
        orders = (random.permutation(size), random.permutation(config.relations))

        def support(after: bool, label: str) -> list[Stratum]:
            member, allowed = (
                order < count if label == "H" else order >= len(order) - count
                for order, count in zip(orders, config.support(label, after), strict=True)
            )
            return [uniform._replace(member=member, allowed=allowed)]

        return support
    return lambda after, label: [uniform]


def _activity(config: Shift, random: np.random.Generator) -> Callable[[bool, bool], np.ndarray]:
    size = config.entities
    rank = random.permutation(size) + 1.0
    reranked = _shuffled(rank, random.permutation(size) < round(config.rerank * size), random)
    new = random.permutation(size) < round(config.newcomers * size)

    def activity(after: bool, bursting: bool) -> np.ndarray:
        if not after:
            return rank**-config.skew * ~new
        skew = config.skew if config.skew_after is None else config.skew_after
        return reranked**-skew * np.where(new & bursting, config.burst, 1)

    return activity


def _shuffled(values: np.ndarray, among: np.ndarray, random: np.random.Generator) -> np.ndarray:
    values = values.copy()
    values[among] = random.permutation(values[among])
    return values
