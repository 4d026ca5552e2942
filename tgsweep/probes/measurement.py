"""The result type of all probes."""

from typing import NamedTuple


class Measurement(NamedTuple):
    """One number that a probe computes from a trained model's scores on `pairs` node pairs."""

    measure: str
    value: float
    pairs: int
    group: str = ""
    phase: int = 0
