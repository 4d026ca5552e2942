"""Running summaries of the scores in groups of node pairs."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tgsweep.probes.measurement import Measurement

# One pair is clearly preferred to another where its odds are half as high again.
CLEAR = math.log(1.5)
_SAMPLE = 2**16  # scores that a group keeps, at least, for rank statistics


def probability(logit: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logit.clip(min=-700)))


class Groups:
    """Score statistics by group. Scores are logits; without `probabilities`, only order counts."""

    def __init__(self, names: Sequence[str], probabilities: bool) -> None:
        self._names, self._probabilities = list(names), probabilities
        self._totals = np.zeros((3, len(names)))  # pairs, their probability, those above a half
        self._rates = np.ones(len(names))
        self._group, self._scores, self._draws = np.zeros(0, int), np.zeros(0), np.zeros(0)
        self._random = np.random.default_rng(0)

    def add(self, group: np.ndarray, scores: np.ndarray) -> None:
        """Add scores. `group` has each pair's position in the names, or -1 to leave it out."""
        scores, group = scores[group >= 0], group[group >= 0]
        summands = (None, probability(scores), scores > 0)
        for total, weights in zip(self._totals, summands, strict=True):
            total += np.bincount(group, weights, len(total))
        self._rates = (_SAMPLE / self._totals[0].clip(1)).clip(max=1)
        draws = np.r_[self._draws, self._random.random(len(group))]
        group, scores = np.r_[self._group, group], np.r_[self._scores, scores]
        kept = draws < self._rates[group]
        self._group, self._scores, self._draws = group[kept], scores[kept], draws[kept]

    def pairs(self, *names: str) -> int:
        return int(self._totals[0, self._places(names)].sum())

    def mean(self, *names: str) -> float:
        """The mean probability of the pairs in these groups."""
        return float(self._totals[1, self._places(names)].sum() / self.pairs(*names))

    def measurements(self, phase: int = 0) -> Iterator[Measurement]:
        for name, (pairs, total, above) in zip(self._names, self._totals.T, strict=True):
            if pairs and self._probabilities:
                yield Measurement("probability", total / pairs, int(pairs), name, phase)
                yield Measurement("predicted", above / pairs, int(pairs), name, phase)

    def advantage(self, first: Sequence[str], second: Sequence[str], clear: bool = False) -> float:
        """The chance that a pair of the first groups outscores one of the second, less the chance
        of the reverse. With `clear`, a model with probabilities must do so by a clear margin."""
        ours, theirs = self._sample(first), self._sample(second)
        margin = CLEAR * (clear and self._probabilities)
        wins = theirs.searchsorted(ours - margin).mean()
        losses = len(theirs) - theirs.searchsorted(ours + margin, "right").mean()
        return float((wins - losses) / len(theirs))

    def balanced_accuracy(self, true: Sequence[str], false: Sequence[str]) -> float:
        """The balanced accuracy at probability 0.5 or, without probabilities, at the best cut."""
        if self._probabilities:
            hits, alarms = (
                self._totals[2, self._places(each)].sum() / self.pairs(*each)
                for each in (true, false)
            )
            return float((1 + hits - alarms) / 2)
        ours, theirs = self._sample(true), self._sample(false)
        gaps = theirs.searchsorted(ours) / len(theirs) - ours.searchsorted(ours) / len(ours)
        return float((1 + gaps.max()) / 2)

    def _places(self, names: Sequence[str]) -> list[int]:
        return [self._names.index(name) for name in names]

    def _sample(self, names: Sequence[str]) -> np.ndarray:
        """The sorted scores that these groups have kept, thinned to one sampling rate."""
        places = self._places(names)
        kept = np.isin(self._group, places) & (self._draws < self._rates[places].min())
        return np.sort(self._scores[kept])
