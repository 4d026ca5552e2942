"""One number that a probe takes from a trained model."""

from typing import NamedTuple


class Measurement(NamedTuple):
    """What an exam keeps of a model's scores."""

    measure: str
    value: float
    pairs: int
    group: str = ""
    phase: int = 0
