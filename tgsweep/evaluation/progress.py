"""How far a job's current evaluation has come."""

from collections.abc import Generator
from time import monotonic
from typing import NamedTuple

LONG_SECONDS = 10.0  # from which an evaluation's progress is worth showing


class Reached(NamedTuple):
    """The share of a split's steps that are done, and an estimate for the others."""

    split: str
    share: float
    seconds_left: float | None  # None before the first step ends


class ReplayProgress:
    """Counts the steps of a job's replays, for another thread to read."""

    def __init__(self) -> None:
        self._state: tuple[str, float, float, float] | None = None  # split, share, and two times

    def counted(
        self, steps: Generator[bool, None, None], total: int, split: str
    ) -> Generator[bool, None, None]:
        began = monotonic()
        self._state = (split, 0.0, began, began)
        for done, waiting in enumerate(steps, 1):
            self._state = (split, done / total, began, monotonic())
            yield waiting
        self._state = None

    def read(self) -> Reached | None:
        """None unless a replay has been running for long."""
        if (state := self._state) is None or monotonic() - state[2] < LONG_SECONDS:
            return None
        split, share, began, latest = state
        left = max(0.0, began + (latest - began) / share - monotonic()) if share else None
        return Reached(split, share, left)
