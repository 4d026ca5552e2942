"""Search spaces, as data."""

from typing import Self

from pydantic import model_validator

from tgsweep.settings import Scalar, Settings


class Range(Settings):
    """From `low` to `high` inclusive; whole numbers where the parameter is an integer."""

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
