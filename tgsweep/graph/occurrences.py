"""Recency and popularity of links, as tables with a row for each event.

A link is a (src, rel, dst) in the local scope, and a (rel, dst) in the global one. An event's row
depends on no later timestamp. An extra first row stands for links that have never occurred.
"""

from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from tgsweep.graph.derived import decayed_counts
from tgsweep.graph.index import EventIndex
from tgsweep.graph.tensors import take

Scope = Literal["local", "global"]
Criterion = Literal["recency", "popularity"]


class HeuristicRank(NamedTuple):
    """A link's place in `range(total)` by two criteria. Links that tie by the first share the
    `width` places from `start`, and the second gives each its `offset` among them."""

    start: Tensor
    width: Tensor
    offset: Tensor
    total: Tensor


def keys(index: EventIndex, scope: Scope) -> Tensor:  # [E]
    """Returns the sorted keys `link * E + event`."""
    if scope == "local":
        return index.occurrence_keys

    def build() -> Tensor:
        event = torch.arange(len(index), device=index.device)
        return ((index.rel * index.graph.nodes + index.dst) * len(index) + event).sort().values

    return index.derived("arrivals", build)


def rank(
    index: EventIndex, scope: Scope, first: Criterion, event: Tensor, visible: Tensor
) -> HeuristicRank:
    """Ranks the links that last occurred in `event` (-1 for never), after `visible` events."""
    value, size, offset = (take(table, event + 1) for table in _rank_tables(index, scope, first))
    if first == "recency":
        return HeuristicRank(value, size, offset, total=visible + 1)
    # At most n / c links have reached a count of c. So the counts from one power of two to the
    # next fit in n places together, where n places for each count would soon overflow.
    width, seen = visible >> size, event >= 0
    start = 1 + size * visible + (value - (1 << size)) * width
    total = 1 + visible * (_log2(visible) + 1)
    return HeuristicRank(start * seen, width.where(seen, 1), offset, total)


def order_keys(index: EventIndex, first: Criterion) -> Tensor:  # [E + 1]
    """Returns numbers in the order of the global `rank`: E times the value by the first criterion,
    plus the offset by the second."""
    value, _, offset = _rank_tables(index, "global", first)
    return index.derived(("order keys", first), lambda: value * len(index) + offset)


def log_popularity(index: EventIndex, rate: float, batch: int) -> Tensor:  # [E + 1]
    """Returns the log of the sum of exp(rate * clock) over a (rel, dst)'s events up to each, and
    -inf for none. An event's clock is the `batch_start` of the end of its timestamp."""

    def build() -> Tensor:
        owner, listed = split(index, "global")
        clock = take(
            batch_start(torch.searchsorted(index.time, index.time, right=True), batch), listed
        )
        rates = torch.full_like(clock, rate, dtype=torch.float64)
        total = rates.new_full((len(index) + 1,), -torch.inf)
        total[listed + 1] = decayed_counts(owner, clock, rates).log() + rates * clock
        return total

    return index.latest("popularity", (rate, batch), build)


def batch_start(events: Tensor, batch: int) -> Tensor:
    """Returns where the batch starts that holds the last of so many events."""
    return (events - 1) // batch * batch


def _rank_tables(index: EventIndex, scope: Scope, first: Criterion) -> tuple[Tensor, ...]:
    return index.derived(("ranks", scope, first), lambda: _build_ranks(index, scope, first))


def _build_ranks(index: EventIndex, scope: Scope, first: Criterion) -> tuple[Tensor, ...]:
    """Returns each event's value by the first criterion; its timestamp's size, or its count's
    `_log2`; and the number of events with the same value that are lower by the second criterion."""
    owner, listed = split(index, scope)
    so_far = torch.arange(len(index), device=index.device) - torch.searchsorted(owner, owner) + 1
    count, earlier = take(so_far, listed.argsort()), torch.searchsorted(index.time, index.time)
    if first == "recency":
        size = torch.searchsorted(index.time, index.time, right=True) - earlier
        value, second, size = earlier + 1, count, pad(size, (1, 0), value=1)
    else:
        value, second, size = count, earlier, pad(_log2(count), (1, 0))
    base = value * (len(index) + 1)
    ordered = (base + second).sort().values
    offset = torch.searchsorted(ordered, base + second) - torch.searchsorted(ordered, base)
    return pad(value, (1, 0)), size, pad(offset, (1, 0))


def split(index: EventIndex, scope: Scope) -> tuple[Tensor, Tensor]:
    """Returns the links and the events of `keys`."""
    listed = keys(index, scope)
    return listed // len(index), listed % len(index)


def _log2(values: Tensor) -> Tensor:
    """Returns the floor of the binary logarithm, and -1 for 0."""
    return values.double().frexp().exponent.long() - 1
