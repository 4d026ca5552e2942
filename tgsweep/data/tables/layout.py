"""A table that has been opened, and where its rows and columns are."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from tgsweep.data.tables.columns import shown
from tgsweep.errors import listed

HEAD_ROWS = 200

Body = tuple[dict[int, pa.ChunkedArray], np.ndarray]  # columns by position, and each row's line


class Layout(NamedTuple):
    """Where a table's rows start, how they are separated, and which column has which role."""

    width: int
    names: Sequence[str] = ()  # empty without a header
    separator: str | None = None  # None stands for runs of white space
    skip: int = 0  # lines above the first row
    positions: dict[str, int] = {}  # noqa: RUF012 - by role; never changed
    time_of_day: Sequence[int] = ()  # the columns that complete a date in the time column
    features: Sequence[int] = ()
    declared: Literal["bipartite", "undirected"] | None = None  # by the format itself
    weighted: bool = False  # the format has a weight in its third column
    cautions: tuple[str, ...] = ()

    @property
    def used(self) -> list[int]:
        return [*self.positions.values(), *self.time_of_day, *self.features]

    def title(self, place: int) -> str:
        return shown(self.names[place]) if self.names and self.names[place] else f"column {place}"

    def cautioned(self, caution: str) -> "Layout":
        return self._replace(cautions=(*self.cautions, caution))

    @property
    def description(self) -> str:
        def titles(places: Sequence[int]) -> str:
            return listed(list(map(self.title, places)))

        unread = sorted(set(range(self.width)) - set(self.used))
        parts = [", ".join(f"{role} is {self.title(at)}" for role, at in self.positions.items())]
        parts += [f"the time of day is {titles(self.time_of_day)}"] * bool(self.time_of_day)
        parts += [f"features are {titles(self.features)}"] * bool(self.features)
        return "; ".join(parts + [f"not read: {titles(unread)}"] * bool(unread))


class OpenTable(NamedTuple):
    """A table of which only the first rows have been read."""

    layout: Layout  # without roles
    head: Callable[[int], list[str]]  # a column's first values that are not empty, as text
    read: Callable[[Layout, Sequence[int]], Body]  # the whole of these columns
    kind: str  # its format, in words
    unit: str = "row"
