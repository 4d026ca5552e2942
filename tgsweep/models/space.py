"""Search spaces, as data."""

from typing import Self

from pydantic import model_validator

from tgsweep.settings import Scalar, Settings


class Range(Settings):
    """An interval to search, in whole numbers where the parameter is an integer.

    Attributes:
        low, high: The inclusive bounds.
        log: Whether to sample on a logarithmic scale.

    Raises:
        ValueError: If `low` is not below `high`, or a log range does not start above 0.
    """

    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        if self.log and self.low <= 0:
            raise ValueError("a log range must start above 0")
        return self


Space = dict[str, Range | tuple[Scalar, ...]]  # a tuple lists choices
