"""How recently and how often something has occurred, as tables with a row for each event.

What occurs is a (src, rel, dst) in the local scope, and a (rel, dst) in the global one. An event's
row depends on no later timestamp. One more row, in front, is for what has never occurred.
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
    """A place in `range(total)` by two criteria. All that tie by the first share the `width`
    places from `start`, and the second gives each its `offset` among them."""

    start: Tensor
    width: Tensor
    offset: Tensor
    total: Tensor


def keys(index: EventIndex, scope: Scope) -> Tensor:  # [E]
    """Every event under what occurs in it, sorted."""
    if scope == "local":
        return index.occurrence_keys

    def build() -> Tensor:
        event = torch.arange(len(index), device=index.device)
        return ((index.rel * index.graph.nodes + index.dst) * len(index) + event).sort().values

    return index.derived("arrivals", build)


def standing(
    index: EventIndex, scope: Scope, first: Criterion, event: Tensor, visible: Tensor
) -> HeuristicRank:
    """Of what last occurred in `event`, or never at -1, among the first `visible` events."""
    tables = index.derived(("standings", scope, first), lambda: _standings(index, scope, first))
    row = event + 1
    value, size, offset = (take(table, row) for table in tables)
    if first == "recency":
        return HeuristicRank(value, size, offset, visible + 1)
    # At most n / c things have reached a count of c. So the counts from one power of two to the
    # next fit in n places together, where n places for each count would soon overflow.
    width, seen = visible >> size, event >= 0
    start = 1 + size * visible + (value - (1 << size)) * width
    return HeuristicRank(
        start * seen, width.where(seen, 1), offset, 1 + visible * (_log2(visible) + 1)
    )


def log_popularity(index: EventIndex, rate: float, event: Tensor, visible: Tensor) -> Tensor:
    """The log of the sum of exp(-rate * age) over a (rel, dst)'s events up to `event`; -inf at -1.
    An age is the number of the first `visible` events that are strictly later."""

    def build() -> tuple[Tensor, Tensor]:
        owner, listed = _split(index, "global")
        clock = torch.searchsorted(index.time, index.time, right=True)
        rates = torch.full_like(clock, rate, dtype=torch.float64)
        total = take(decayed_counts(owner, take(clock, listed), rates), listed.argsort())
        return pad(total.log(), (1, 0), value=-torch.inf), pad(clock.double(), (1, 0))

    total, clock = (take(table, event + 1) for table in index.latest("popularity", rate, build))
    return total - rate * (visible - clock)


def _standings(index: EventIndex, scope: Scope, first: Criterion) -> tuple[Tensor, Tensor, Tensor]:
    """The first criterion's value; the size of the timestamp, or the count's `_log2`; and how many
    events have the same value but are lower by the second criterion."""
    owner, listed = _split(index, scope)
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


def _split(index: EventIndex, scope: Scope) -> tuple[Tensor, Tensor]:
    listed = keys(index, scope)
    return listed // len(index), listed % len(index)


def _log2(values: Tensor) -> Tensor:
    """Rounded down, and -1 for 0."""
    return values.double().frexp().exponent.long() - 1
