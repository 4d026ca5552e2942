"""The batches that the runner and a model exchange."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from tgsweep.graph.history import History


@dataclass(frozen=True)
class Queries:
    """A batch of link queries: which candidate does each source meet? Nothing marks the answer.

    Attributes:
        src, rel, time: [Q] int64 sources, relations and times in ticks.
        candidates: [Q, C] destinations. All are real nodes: the runner masks ragged rows itself.
    """

    src: Tensor
    rel: Tensor
    time: Tensor
    candidates: Tensor


@dataclass(frozen=True)
class Revealed:
    """A batch of events that have just become the past: whole timestamps, in order.

    Attributes:
        src, rel, dst, time: [B] int64 ids, and times in ticks.
        features: [B, F] edge features.
        valid: [B] bool; False where the last event is repeated to fill a fixed shape.
        past: The history before each event.
    """

    src: Tensor
    rel: Tensor
    dst: Tensor
    time: Tensor
    features: Tensor
    valid: Tensor
    past: History


@dataclass(frozen=True)
class Tally:
    """The scores of all destinations, as the number of destinations that get each score.

    Attributes:
        row, score, count: [M] entries: in query `row`, `count` destinations get `score`.
            A negative count takes destinations out of the `shared` counts.
        default: The score of every destination that is not counted.
        shared: Each query's group [Q], and a tally whose rows are those groups.
        base: In place of `default`, a function from rows and destinations [A] to how many of all
            destinations score higher and the same [2, A]. The entries then correct those counts.
    """

    row: Tensor
    score: Tensor
    count: Tensor
    default: float = 0.0
    shared: "tuple[Tensor, Tally] | None" = None
    base: Callable[[Tensor, Tensor], Tensor] | None = None


@dataclass(frozen=True)
class Shortlist:
    """The scores of all destinations for some queries. A listed destination scores `link(value)`,
    and any other `link(tables[table[row], destination] + shift[row])`."""

    rows: Tensor  # [R] queries, ascending; below, a row is a position in this list
    cell: Tensor  # [M] row * nodes + node, ascending, and at least one
    value: Tensor  # [M]
    tables: Tensor  # [T, destinations]
    table: Tensor  # [R]
    shift: Tensor  # [R]
    link: Callable[[Tensor], Tensor]  # elementwise, and never decreasing
