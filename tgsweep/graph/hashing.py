"""Randomness as a pure function of integer keys, and checksums of arrays.

A keyed draw is the same on every device and library version, and does not depend on which other
draws were made, so negatives survive repacking and resuming.
"""

import hashlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Integers = TypeVar("Integers", np.ndarray, "Tensor")

# SplitMix64's constants, as signed integers.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1))


def keyed_hash(first: Integers, *others: Integers | int) -> Integers:
    """Hashes int64 keys, which broadcast, to uniform 63-bit integers."""
    state: Any = 0
    for key in (first, *others):
        state = state + key + _INCREMENT
        for shift, multiplier in _ROUNDS:
            state = (state ^ ((state >> shift) & (2 ** (64 - shift) - 1))) * multiplier
    return state & (2**63 - 1)


def checksum(arrays: Iterable[np.ndarray]) -> str:
    """Hashes the arrays' values, shapes and types to 16 hexadecimal digits."""
    state = hashlib.sha256()
    for array in arrays:
        state.update(f"{array.dtype.str}{array.shape}".encode())
        state.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return state.hexdigest()[:16]
