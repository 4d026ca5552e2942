"""Permutation tests of a difference in means, with the confidence interval that inverts them.

Every statistic here is a weighted sum of the observations, so a design's whole null distribution
is one matrix of weights, made once and applied to each metric and slice.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

ALPHA = 0.05
MAX_EXACT = 20_000  # arrangements; beyond that, as many are drawn at random


class Test(NamedTuple):
    difference: float
    low: float  # of the 1 - ALPHA interval; infinite with too few observations
    high: float
    p: float  # two-sided: twice the smaller tail
    p_floor: float  # the smallest p that this design can give
    exact: bool


def permute(first: Sequence[Sequence[float]], second: Sequence[Sequence[float]]) -> Test:
    """Exchanges runs between the two sides within each block. Blocks count equally."""
    sizes = tuple((len(a), len(b)) for a, b in zip(first, second, strict=True))
    values = np.concatenate([[*a, *b] for a, b in zip(first, second, strict=True)])
    weights, exact = _relabellings(sizes)
    return _invert(weights @ values, weights @ (weights[0] > 0), exact)


def flip_signs(differences: Sequence[float], weights: Sequence[float] | None = None) -> Test:
    """For differences that are symmetric about zero if the two sides are alike."""
    shares = np.ones(len(differences)) if weights is None else np.array(weights, float)
    shares /= shares.sum()
    signs, exact = _signs(len(differences))
    return _invert(signs @ (shares * differences), signs @ shares, exact)


def holm(p: np.ndarray) -> np.ndarray:
    """Adjusted so that the chance of any false rejection in the family is at most the level."""
    order = np.argsort(p, kind="stable")
    adjusted = np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return adjusted.clip(max=1)


def _invert(statistics: np.ndarray, slopes: np.ndarray, exact: bool) -> Test:
    """Row 0 is what was observed. Taking d off the first side lowers a row's statistic by d times
    its slope, so each row passes the observed one at a single d, and the tails are counts."""
    total, moved = len(statistics), slopes < 1 - 1e-9
    unmoved = total - int(moved.sum())
    crossings = (statistics[0] - statistics[moved]) / (1 - slopes[moved])
    tail = unmoved + min(int((crossings <= 1e-12).sum()), int((crossings >= -1e-12).sum()))
    outside, low, high = math.floor(ALPHA / 2 * total) - unmoved, -math.inf, math.inf
    if outside >= 0:
        ends = [outside, len(crossings) - 1 - outside]
        low, high = np.partition(crossings, ends)[ends]
    p, floor = (min(1.0, 2 * count / total) for count in (tail, unmoved))
    return Test(float(statistics[0]), float(low), float(high), p, floor, exact)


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
