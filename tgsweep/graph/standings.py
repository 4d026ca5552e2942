"""Counting the destinations whose latest event has a high value, without visiting each of them."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from tgsweep.graph import occurrences
from tgsweep.graph.index import EventIndex
from tgsweep.graph.tensors import count_leading, run_starts, take

# Given a value for each of Q rows, says which pass. A higher value passes wherever a lower does.
Test = Callable[[Tensor], Tensor]


def count_passing(
    index: EventIndex, values: Tensor, rel: Tensor, visible: Tensor, tests: Sequence[Test]
) -> Tensor:  # [tests, Q]
    """Counts the destinations that pass each test, after each row's `visible` events.

    A destination has the value of its latest event in the row's relation. `values` [E + 1] has one
    for each event, after the lowest, which is for a destination without any. The cost grows with
    the destinations, the rows and the events between the rows, and not with their product.
    """
    earlier, later = index.derived("neighbouring arrivals", lambda: _neighbors(index))
    first, last = int(visible.min()), int(visible.max())
    standing = (later[:first] >= first).nonzero()[:, 0]
    arriving = torch.arange(first, last, device=index.device)
    # Each arrival adds its own value, and takes away that of its destination's event before.
    changes = torch.stack([arriving, earlier[first:last]], 1).flatten()
    signs = (changes >= 0) * (1 - 2 * (torch.arange(len(changes), device=index.device) % 2))
    events = torch.cat([standing, changes])
    levels, level = torch.cat([values[:1], take(values, events + 1)]).unique(return_inverse=True)
    keys = take(index.rel, events.clamp(min=0)) * len(levels) + level[1:]

    def failing(test: Test) -> Tensor:
        return count_leading(lambda at: ~test(take(levels, at)), len(levels), rel)

    lowest = list(map(failing, tests))
    bounds = rel * len(levels) + torch.stack([*lowest, torch.full_like(rel, len(levels))])
    below = torch.searchsorted(keys[: len(standing)].sort().values, bounds)
    below += _sum_below(keys[len(standing) :], signs, 2 * (visible - first), bounds)
    return (below[-1] - below[:-1]).where(torch.stack(lowest) > 0, index.graph.destinations)


def _neighbors(index: EventIndex) -> tuple[Tensor, Tensor]:
    """Returns the previous and the next event [E] of each event's (rel, dst); -1 and E for none."""
    link, event = occurrences.split(index, "global")
    opens = run_starts(link)
    earlier, later = torch.empty_like(event), torch.empty_like(event)
    earlier[event] = event.roll(1).masked_fill_(opens, -1)
    later[event] = event.roll(-1).masked_fill_(opens.roll(-1), len(index))
    return earlier, later


def _sum_below(keys: Tensor, weights: Tensor, stop: Tensor, bounds: Tensor) -> Tensor:
    """Sums `weights[:stop]` over the keys below each of `bounds` [B, Q], by a wavelet matrix
    (Claude, Navarro and Ordóñez, 2015) that is built one level at a time and not kept."""
    distinct, keys = keys.unique(return_inverse=True)
    bounds = torch.searchsorted(distinct, bounds)
    total, ends = torch.zeros_like(bounds), torch.stack([0 * bounds, stop.expand_as(bounds)])
    for bit in reversed(range(len(distinct).bit_length())):
        low, high = (keys >> bit) & 1 == 0, (bounds >> bit) & 1
        lows, mass = (pad(each.cumsum(0), (1, 0)) for each in (low, weights * low))
        total += high * (take(mass, ends[1]) - take(mass, ends[0]))
        among_low = take(lows, ends)
        ends = among_low + high * (lows[-1] + ends - 2 * among_low)
        order = torch.cat([low.nonzero(), (~low).nonzero()])[:, 0]
        keys, weights = take(keys, order), take(weights, order)
    return total
