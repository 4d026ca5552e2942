"""The weights that a generated graph was drawn from. Only the generator and the oracle see them."""

from typing import NamedTuple

import numpy as np

from tgsweep.graph.hashing import keyed_hash


class Truth(NamedTuple):
    """A generator's weights. At time t, from 1, a fact x = (s, r, o) with s ≠ o has the weight

        exp(strength[t] * h(x)) * Σ_k scale[t, k] * activity[k, s] * activity[k, o]

    over the strata k that allow r and have s and o in one block. h sums `decay` to the power of
    its age over each occurrence of x that is remembered.
    """

    block: np.ndarray  # [K, N] int64
    activity: np.ndarray  # [K, N]; 0 outside the stratum
    allowed: np.ndarray  # [K, R] bool, without inverses
    scale: np.ndarray  # [T + 1, K]; without h, each timestamp's weights add up to 1
    strength: np.ndarray  # [T + 1]
    decay: np.ndarray  # []
    forgotten: np.ndarray  # [T + 1], ascending: the share of facts that have lost their history
    key: np.ndarray  # [] int64, which decides which facts those are
    signal: np.ndarray  # [T + 1] of str: the label of a periodic signal, or ""

    def base_weight(
        self, time: np.ndarray, src: np.ndarray, rel: np.ndarray, dst: np.ndarray
    ) -> np.ndarray:
        """Computes the weight's sum over strata. The arguments broadcast."""
        total = np.zeros(np.broadcast_shapes(time.shape, src.shape, rel.shape, dst.shape))
        for stratum, (block, activity) in enumerate(zip(self.block, self.activity, strict=True)):
            scale = self.scale[time, stratum] * self.allowed[stratum, rel]
            if scale.any():
                counted = (block[src] == block[dst]) & (src != dst)
                np.add(total, scale * activity[src] * activity[dst], out=total, where=counted)
        return total

    def reset_time(self, src: np.ndarray, rel: np.ndarray, dst: np.ndarray) -> np.ndarray:
        """Returns the time from which a fact's earlier occurrences are forgotten; T + 1 for
        never."""
        draw = keyed_hash(src, rel, dst, int(self.key)) / 2**63
        return np.searchsorted(self.forgotten, draw, "right")
