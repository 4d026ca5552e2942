"""The permutation test of a difference, with the confidence interval that inverts it.

An arrangement takes a draw of the seeds' and datasets' errors off the difference in every block of
time, and flips the signs of some blocks. It ties with the observed arrangement at one true
difference: the flipped blocks' mean, less the draw. The tails are counts of those crossings.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

ALPHA = 0.05
_FEWEST_BLOCKS, _MOST_BLOCKS = 12, 14  # each one more doubles the work
_MARGIN = 0.15  # added to the neighbours' correlation: half the standard error of its estimate
_MOST_CORRELATION = 0.75  # which widens the blocks' deviations 2.6 times
_AT_ONCE = 64  # tests per matrix product, which then stays in the cache


class Error(NamedTuple):
    """The squared standard error of a mean, and its degrees of freedom (0 if it is unknown)."""

    variance: float = 0.0
    freedom: float = math.inf

    def plus(self, other: "Error") -> "Error":
        """The error of a sum or a difference, by Welch and Satterthwaite."""
        variance = self.variance + other.variance
        if not (self.variance and other.variance and self.freedom and other.freedom):
            return Error(variance, self.freedom and other.freedom and max(self, other).freedom)
        spread = self.variance**2 / self.freedom + other.variance**2 / other.freedom
        return Error(variance, variance**2 / spread)


class Sample(NamedTuple):
    """A difference, and the evidence on how far it is from the true one."""

    difference: float
    weights: tuple[float, ...]  # [B], each block's share; 0 for one without queries
    deviations: np.ndarray  # [B], each block's weight times its departure from `difference`
    seeds: Error = Error()
    datasets: Error = Error()  # between generated datasets; it includes the other two errors


class Test(NamedTuple):
    """The result of one permutation test."""

    difference: float
    low: float  # of the 1 - ALPHA interval; infinite with too few observations
    high: float
    p: float  # two-sided: twice the smaller tail
    p_floor: float  # the smallest p that this design can give
    exact: bool  # nothing was drawn


def blocks_for(models: int) -> int:
    """The number of blocks with which a clear lead among so many models can be significant.

    More blocks are shorter, and so more correlated, but they allow a smaller p.
    """
    needed = math.log2(2 * max(1, math.comb(models, 2)) / ALPHA)
    return min(max(math.ceil(needed), _FEWEST_BLOCKS), _MOST_BLOCKS)


def run_tests(samples: Sequence[Sample]) -> list[Test]:
    """Tests each sample. Samples with the same weights share their matrix products."""
    designs, tests = defaultdict(list), dict[int, Test]()
    for place, sample in enumerate(samples):
        if sample.seeds.freedom:
            designs[sample.weights].append(place)
        else:
            tests[place] = Test(sample.difference, -math.inf, math.inf, 1.0, 1.0, True)
    for weights, places in designs.items():
        for start in range(0, len(places), _AT_ONCE):
            chunk = places[start : start + _AT_ONCE]
            found = _test([samples[place] for place in chunk], weights)
            tests.update(zip(chunk, found, strict=True))
    return [tests[place] for place in range(len(samples))]


def format_p(p: float) -> str:
    return f"{p:.3f}".replace("0.000", "<0.001")


def holm(p: np.ndarray) -> np.ndarray:
    """Holm-adjusted p-values, which bound the chance of any false rejection in the family."""
    order = np.argsort(p, kind="stable")
    adjusted = np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return adjusted.clip(max=1)


def _widened(deviations: np.ndarray, blocks: int) -> np.ndarray:
    """Scales deviations [tests, B] to the variance that correlated neighbours give their sum."""
    squares = (deviations**2).sum(1)
    found = (deviations[:, 1:] * deviations[:, :-1]).sum(1) / np.where(squares, squares, 1)
    # A short series understates its autocorrelation by about (1 + 4r) / n.
    correlation = (found + (1 + 4 * found) / blocks + _MARGIN).clip(0, _MOST_CORRELATION)
    scaled: np.ndarray = deviations * np.sqrt((1 + correlation) / (1 - correlation))[:, None]
    return scaled


def _test(samples: Sequence[Sample], weights: tuple[float, ...]) -> list[Test]:
    differences = np.array([sample.difference for sample in samples])
    # Testing the better side against the worse makes the draws the same for both orders of a pair.
    signs = np.where(differences < 0, -1.0, 1.0)[:, None]
    deviations = signs * np.array([sample.deviations for sample in samples])
    deviations = _widened(deviations, int(np.count_nonzero(weights)))
    means = _flipped_means(weights)
    offsets = deviations.astype(np.float32) @ means  # [tests, A], crossings less the difference
    total, moved, drawn = 2 ** len(weights), means.shape[1], []
    for row, sample, over_time in zip(offsets, samples, (deviations**2).sum(1), strict=True):
        seeds, datasets = sample.seeds, sample.datasets
        # With few datasets, a small spread between them is often luck, so less of it is explained.
        explained = (1 - 1 / datasets.freedom) * (seeds.variance + float(over_time))
        beyond = max(0.0, datasets.variance - explained)
        for stream, (variance, freedom) in enumerate([seeds, (beyond, datasets.freedom)]):
            if variance:
                row += math.sqrt(variance) * _student(int(freedom + 1e-9), total, stream)[:moved]
        drawn.append(bool(seeds.variance or beyond))
    offsets.sort()

    unmoved, gaps = total - moved, np.abs(differences)[:, None]
    slack = 1e-12 + 1e-5 * np.abs(deviations).sum(1, keepdims=True)  # for rounding
    edges = np.hstack([-gaps - slack, -gaps + slack]).astype(np.float32)
    below = np.array([row.searchsorted(edge) for row, edge in zip(offsets, edges, strict=True)])
    tails = unmoved + np.minimum(below[:, 1], moved - below[:, 0])
    bounds = np.tile([-math.inf, math.inf], (len(samples), 1))
    if (outside := math.floor(ALPHA / 2 * total) - unmoved) >= 0:
        bounds = np.sort(signs * (gaps + offsets[:, [outside, moved - 1 - outside]]))
    found = np.column_stack([differences, bounds, (2 * tails / total).clip(max=1)])
    floor = min(1.0, 2 * unmoved / total)
    return [
        Test(gap, low, high, p, floor, not random)
        for (gap, low, high, p), random in zip(found.tolist(), drawn, strict=True)
    ]


@lru_cache(maxsize=32)
def _flipped_means(weights: tuple[float, ...]) -> np.ndarray:
    """The matrix [B, A] that averages the flipped blocks, for each arrangement that flips any."""
    flipped = np.arange(2 ** len(weights)) >> np.arange(len(weights))[:, None] & 1
    share = np.array(weights) @ flipped
    return np.ascontiguousarray(flipped[:, share > 0] / share[share > 0], np.float32)


@lru_cache(maxsize=256)
def _student(freedom: int, size: int, stream: int) -> np.ndarray:
    """Evenly spaced quantiles of Student's t in a fixed random order: draws without luck."""
    levels = (np.random.default_rng(stream).permutation(size) + 0.5) / size
    return np.asarray(stdtrit(freedom, levels), np.float32)
