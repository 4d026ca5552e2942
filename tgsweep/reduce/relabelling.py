"""A permutation test over runs alone, for probes' measurements, which have no test period."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations, product

import numpy as np

_MAX_EXACT = 20_000  # arrangements; a larger design draws this many at random


def p_over_runs(first: Sequence[Sequence[float]], second: Sequence[Sequence[float]]) -> float:
    """Twice the smaller tail, from exchanging the two sides' runs within each graph."""
    graphs = list(zip(first, second, strict=True))
    values = [value for a, b in graphs for value in (*a, *b)]
    differences = _relabellings(tuple((len(a), len(b)) for a, b in graphs)) @ values
    beyond = differences - differences[0]
    return min(1.0, 2 * float(min((beyond <= 1e-12).mean(), (beyond >= -1e-12).mean())))


@lru_cache(maxsize=16)
def _relabellings(sizes: tuple[tuple[int, int], ...]) -> np.ndarray:
    """The weights [arrangements, runs] of a difference in means. The first is the observed one."""
    exact = math.prod(math.comb(a + b, a) for a, b in sizes) <= _MAX_EXACT
    random, blocks = np.random.default_rng(0), []
    for a, b in sizes:
        if exact:
            chosen = np.array(list(combinations(range(a + b), a)))
            on_first = (chosen[:, :, None] == np.arange(a + b)).any(1)
        else:
            on_first = np.tile(np.arange(a + b) < a, (_MAX_EXACT, 1))
            on_first[1:] = random.permuted(on_first[1:], axis=1)
        blocks.append(np.where(on_first, 1 / a, -1 / b) / len(sizes))
    if exact:
        picks = np.array(list(product(*(range(len(block)) for block in blocks))))
        blocks = [block[pick] for block, pick in zip(blocks, picks.T, strict=True)]
    return np.concatenate(blocks, 1)
