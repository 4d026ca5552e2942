"""The generator of Özdemir et al. (arXiv:2607.09232): snapshots drawn without replacement.

Give every fact a Poisson clock whose rate is its weight. The order in which facts first ring is a
weighted draw without replacement. Clocks add up, so a stratum is one stream of independent draws,
and a remembered fact is one more clock for its extra weight. The universe is never listed.
"""

from itertools import count

import numpy as np

from tgsweep.data.dataset import Stream
from tgsweep.data.synthetic.configs import Shift
from tgsweep.data.synthetic.mechanisms import lay_out, pair_count, subject_weights
from tgsweep.errors import InputError
from tgsweep.graph.events import Events, GraphInfo
from tgsweep.graph.truth import Truth

_NEGLIGIBLE = 1e-19  # a recurrence score that leaves a weight the same in float64
_MOST_DRAWS = 2 * 10**7  # from one stratum in one timestamp, beyond those that it keeps


def generate(config: Shift, seed: int) -> Stream:
    random = np.random.default_rng(seed)
    truth = lay_out(config, random)
    sampler = Sampler(truth)
    steps = range(1, config.timestamps + 1)
    triples = np.concatenate([sampler.advance(time, config.facts, random) for time in steps])
    src, rel, dst = sampler.graph.unpack(triples)
    events = Events.from_rows(src, dst, np.repeat(steps, config.facts), rel)
    labels = np.arange(config.entities).astype(str).astype(object)
    relations = tuple(map(str, range(config.relations)))
    return Stream(events, labels, relations, truth=truth).with_inverses()


class _Stratum:
    def __init__(self, block: np.ndarray, activity: np.ndarray, allowed: np.ndarray) -> None:
        members = np.flatnonzero(activity)
        self._members = members[block[members].argsort(kind="stable")]
        block, self._activity = block[self._members], activity[self._members]
        self._relations, self.pairs = np.flatnonzero(allowed), pair_count(block, self._activity)
        self._as_subject = subject_weights(block, self._activity).cumsum()
        self._running = np.r_[0, self._activity.cumsum()]
        self._block_start = self._running[block.searchsorted(block, "left")]
        self._block_stop = self._running[block.searchsorted(block, "right")]
        self.mass = self._as_subject[-1] * len(self._relations)

    def draw(self, size: int, graph: GraphInfo, random: np.random.Generator) -> np.ndarray:
        src = self._as_subject.searchsorted(random.random(size) * self._as_subject[-1], "right")
        own, start = self._activity[src], self._block_start[src]
        point = start + random.random(size) * (self._block_stop[src] - start - own)
        point += own * (point >= self._running[src])  # past the subject itself
        dst = self._running[1:-1].searchsorted(point, "right")
        rel = self._relations[random.integers(len(self._relations), size=size)]
        return graph.triple(self._members[src], rel, self._members[dst])[src != dst]


class Sampler:
    """A sampler of consecutive snapshots, which keeps the recurrence scores of the facts drawn."""

    def __init__(self, truth: Truth) -> None:
        self.graph = GraphInfo(nodes=truth.block.shape[1], relations=truth.allowed.shape[1])
        self._truth = truth
        self._strata = list(map(_Stratum, truth.block, truth.activity, truth.allowed))
        self._remembered, self._scores = np.zeros(0, np.int64), np.zeros(0)

    def advance(self, time: int, size: int, random: np.random.Generator) -> np.ndarray:
        truth = self._truth
        if not truth.strength.any():
            return self.draw(time, size, random)
        kept = self._scores > _NEGLIGIBLE
        if truth.forgotten[time] > truth.forgotten[time - 1]:
            kept &= truth.reset_time(*self.graph.unpack(self._remembered)) != time
        self._remembered, self._scores = self._remembered[kept], self._scores[kept]
        triples = self.draw(time, size, random)
        self._remembered, place = np.unique(np.r_[self._remembered, triples], return_inverse=True)
        self._scores = np.bincount(place, np.r_[self._scores, np.ones(size)]) * truth.decay
        return triples

    def draw(self, time: int, size: int, random: np.random.Generator) -> np.ndarray:
        """Draw the first `size` facts to ring, one per ordered pair. Ring times are logarithms."""
        truth, graph = self._truth, self.graph
        boost = truth.strength[time] * self._scores
        base = truth.base_weight(np.array(time), *graph.unpack(self._remembered))
        with np.errstate(divide="ignore"):  # no extra weight: it never rings
            extra = np.log(base) + boost + np.log(-np.expm1(-boost))
        triples, rings = self._remembered, np.log(random.exponential(size=len(base))) - extra
        # For each stream, the time up to which it has been listed.
        listed = dict.fromkeys(np.flatnonzero(truth.scale[time]).tolist(), -np.inf)
        behind = list(listed)
        for attempt in count():
            draws = (size + 8) << attempt
            if draws > _MOST_DRAWS + 2 * size:
                raise InputError(
                    f"at timestamp {time} the weight sits on too few pairs to draw {size:,} "
                    "distinct ones; lower `facts`, `skew` or `burst`"
                )
            for number in behind:
                stratum = self._strata[number]
                fresh = stratum.draw(draws, graph, random)
                waits = np.log(random.exponential(size=len(fresh)).cumsum())
                rate = np.log(truth.scale[time, number] * stratum.mass)
                times = np.logaddexp(listed[number], waits - rate)
                # Once all its pairs have rung, nothing later in a stream can count.
                spent = stratum.pairs <= len(fresh) and stratum.pairs == len(self._firsts(fresh))
                listed[number] = np.inf if spent else times[-1]
                triples, rings = np.r_[triples, fresh], np.r_[rings, times]
            order = rings.argsort()
            order = order[self._firsts(triples[order])[:size]]
            triples, rings = triples[order], rings[order]
            closing = rings[-1] if len(rings) == size else np.inf
            if not (behind := [number for number, until in listed.items() if until < closing]):
                break
        return triples

    def _firsts(self, triples: np.ndarray) -> np.ndarray:
        """The position at which each ordered pair first occurs, in ascending order."""
        src, _, dst = self.graph.unpack(triples)
        return np.sort(np.unique(src * self.graph.nodes + dst, return_index=True)[1])
