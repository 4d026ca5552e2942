"""What the runner hands to a model."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from tgsweep.graph.history import History


@dataclass(frozen=True)
class Queries:
    """Which candidate does each source meet at its time? Nothing here marks the answer."""

    src: Tensor  # [Q]
    rel: Tensor  # [Q]
    time: Tensor  # [Q], in ticks
    candidates: Tensor  # [Q, C], real nodes throughout: the runner masks ragged rows itself


@dataclass(frozen=True)
class Revealed:
    """Whole timestamps that have just become the past, in order."""

    src: Tensor  # [B]
    rel: Tensor  # [B]
    dst: Tensor  # [B]
    time: Tensor  # [B]
    features: Tensor  # [B, F]
    valid: Tensor  # [B]; to fill a fixed shape, the last event is repeated with False here
    past: History  # of each event


@dataclass(frozen=True)
class Tally:
    """Scores of all destinations without listing them: how many get each score."""

    row: Tensor  # [M], a row of the queries
    score: Tensor  # [M]
    count: Tensor  # [M]; a negative one takes destinations out of the `shared` counts
    default: float = 0.0  # the score of every destination not counted
    shared: "tuple[Tensor, Tally] | None" = None  # [Q] groups, and counts that a group's rows share


@dataclass(frozen=True)
class Shortlist:
    """Scores of all destinations, for some rows of the queries. A listed one scores `link(value)`,
    and any other `link(tables[table[row], destination] + shift[row])`."""

    rows: Tensor  # [R], ascending; below, a row is a place in this
    cell: Tensor  # [M] row * nodes + node, ascending, and at least one
    value: Tensor  # [M]
    tables: Tensor  # [T, destinations]
    table: Tensor  # [R]
    shift: Tensor  # [R]
    link: Callable[[Tensor], Tensor]  # elementwise, and never decreasing
