"""Permutation tests of a difference in means, with the confidence interval that inverts them.

Every statistic here is a weighted sum of the observations, so a design's whole null distribution
is one matrix of weights, made once and applied to each metric and slice.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

ALPHA = 0.05
MAX_EXACT = 20_000  # arrangements; a larger design draws this many at random
_AT_ONCE = 256  # tests per matrix product, which bounds the memory


class Test(NamedTuple):
    """The result of one permutation test."""

    difference: float
    low: float  # of the 1 - ALPHA interval; infinite with too few observations
    high: float
    p: float  # two-sided: twice the smaller tail
    p_floor: float  # the smallest p that this design can give
    exact: bool


class Sample(NamedTuple):
    """The observations of one test, with its design: either `blocks` or `weights`."""

    blocks: tuple[tuple[int, int], ...]  # two-sample: the number of runs on each side, by block
    weights: tuple[float, ...]  # paired: the weight of each difference
    values: Sequence[float]


def two_sample_design(
    first: Sequence[Sequence[float]], second: Sequence[Sequence[float]]
) -> Sample:
    """A test that exchanges runs between the two sides within each block. Blocks count equally."""
    blocks = list(zip(first, second, strict=True))
    sizes = tuple((len(a), len(b)) for a, b in blocks)
    return Sample(sizes, (), [value for a, b in blocks for value in (*a, *b)])


def paired_design(differences: Sequence[float], weights: Sequence[float] | None = None) -> Sample:
    """A sign-flip test, for differences that are symmetric about zero under the null."""
    return Sample((), (1.0,) * len(differences) if weights is None else tuple(weights), differences)


def permute(first: Sequence[Sequence[float]], second: Sequence[Sequence[float]]) -> Test:
    return run_tests([two_sample_design(first, second)])[0]


def run_tests(samples: Sequence[Sample]) -> list[Test]:
    """Tests each sample. Samples with the same design share one matrix product."""
    designs, tests = defaultdict(list), dict[int, Test]()
    for place, (blocks, weights, _) in enumerate(samples):
        designs[blocks, weights, place // _AT_ONCE].append(place)
    for (blocks, weights, _), places in designs.items():
        values = np.array([samples[place].values for place in places], float)
        if blocks:
            matrix, exact = _relabellings(blocks)
            slopes = matrix @ (matrix[0] > 0)
        else:
            signs, exact = _signs(len(weights))
            matrix = signs * (np.array(weights) / sum(weights))
            slopes = matrix.sum(1)
        tests.update(zip(places, _invert(values @ matrix.T, slopes, exact), strict=True))
    return [tests[place] for place in range(len(samples))]


def holm(p: np.ndarray) -> np.ndarray:
    """Holm-adjusted p-values, which bound the chance of any false rejection in the family."""
    order = np.argsort(p, kind="stable")
    adjusted = np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return adjusted.clip(max=1)


def _invert(statistics: np.ndarray, slopes: np.ndarray, exact: bool) -> list[Test]:
    """Computes p-values and intervals from `statistics` [tests, arrangements].

    The first arrangement is the observed one. Subtracting d from the first side lowers a statistic
    by d times its slope, so each crosses the observed one at a single d, and the tails are counts.
    """
    total, moved = len(slopes), slopes < 1 - 1e-9
    unmoved = total - int(moved.sum())
    crossings = (statistics[:, :1] - statistics[:, moved]) / (1 - slopes[moved])
    tails = unmoved + np.minimum((crossings <= 1e-12).sum(1), (crossings >= -1e-12).sum(1))
    bounds = np.tile([-math.inf, math.inf], (len(statistics), 1))
    if (outside := math.floor(ALPHA / 2 * total) - unmoved) >= 0:
        ends = [outside, crossings.shape[1] - 1 - outside]
        bounds = np.partition(crossings, ends)[:, ends]
    found = np.column_stack([statistics[:, 0], bounds, (2 * tails / total).clip(max=1)])
    floor = min(1.0, 2 * unmoved / total)
    return [Test(gap, low, high, p, floor, exact) for gap, low, high, p in found.tolist()]


@lru_cache(maxsize=16)
def _signs(size: int) -> tuple[np.ndarray, bool]:
    if 2**size <= MAX_EXACT:
        return np.array(list(product((1.0, -1.0), repeat=size))), True
    signs = np.random.default_rng(0).choice((1.0, -1.0), (MAX_EXACT, size))
    signs[0] = 1
    return signs, False


@lru_cache(maxsize=16)
def _relabellings(sizes: tuple[tuple[int, int], ...]) -> tuple[np.ndarray, bool]:
    exact = math.prod(math.comb(a + b, a) for a, b in sizes) <= MAX_EXACT
    random, blocks = np.random.default_rng(0), []
    for a, b in sizes:
        if exact:
            chosen = np.array(list(combinations(range(a + b), a)))
            on_first = (chosen[:, :, None] == np.arange(a + b)).any(1)
        else:
            on_first = np.tile(np.arange(a + b) < a, (MAX_EXACT, 1))
            on_first[1:] = random.permuted(on_first[1:], axis=1)
        blocks.append(np.where(on_first, 1 / a, -1 / b) / len(sizes))
    if exact:
        picks = np.array(list(product(*(range(len(block)) for block in blocks))))
        blocks = [block[pick] for block, pick in zip(blocks, picks.T, strict=True)]
    return np.concatenate(blocks, 1), exact
