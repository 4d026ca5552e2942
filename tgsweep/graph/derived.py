"""Tables behind the lookups that only some models use, each built on first use."""

import torch
from torch import Tensor

from tgsweep.graph.index import EventIndex
from tgsweep.graph.tensors import run_starts, take


def first_contacts(index: EventIndex) -> tuple[Tensor, Tensor]:
    """The contact keys and nodes, with only each pair's first contact."""
    owner = index.contact_keys // len(index)
    pairs, order = (owner * index.graph.nodes + index.contact_nodes).sort(stable=True)
    first = order[run_starts(pairs)].sort().values
    return index.contact_keys[first], index.contact_nodes[first]


def feature_sums(index: EventIndex) -> tuple[Tensor, Tensor]:
    # Fixed point, because a float prefix sum would carry the rounding of other nodes' future
    # events. The running total may wrap; differences over up to 2**22 contacts stay exact.
    features = index.node_features.double()
    scale = 2.0**40 / features.abs().amax(0).clamp(min=1e-30)  # [F]
    sums = take((features * scale).round().long(), index.contact_nodes).cumsum_(0)
    return torch.nn.functional.pad(sums, (0, 0, 1, 0)), scale


def memory_periods(index: EventIndex, within: int | None) -> tuple[Tensor, Tensor, Tensor]:
    """Keys of the events that open and close each unbroken spell in which a triple is
    remembered, and the last cut-off at which each event is still remembered."""
    size = len(index)
    position, event = index.occurrence_keys // size, index.occurrence_keys % size
    keys = index.triples[position] // index.graph.nodes * size + event
    opens = run_starts(position)
    if within is None:
        return keys[opens].sort().values, keys[:0], index.time[:0]
    time = index.time[event]
    opens |= time.diff(prepend=time[:1]) > within
    return keys[opens].sort().values, keys[opens.roll(-1)].sort().values, index.time + within


def interval_odds(index: EventIndex, rate: float) -> Tensor:  # [2E + 1]
    """Running totals, in fixed point, of each contact's odds of being drawn: exp(p), where p is
    its share of exp(rate * time) among its node's contacts up to itself."""
    owner, time = index.contact_keys // len(index), index.time[index.contact_keys % len(index)]
    total = decayed_counts(owner, time, torch.full_like(time, rate, dtype=torch.float64))
    return torch.nn.functional.pad(((1 / total).exp() * 2**24).long().cumsum(0), (1, 0))


def decayed_counts(owner: Tensor, time: Tensor, rate: Tensor) -> Tensor:
    """For rows in order of owner and time, the sum of exp(-rate * age) over the owner's rows up to
    each. A scan by doubling: unlike a cumulative sum, it cannot overflow or see later rows."""
    total, reach = torch.ones_like(rate), 1
    while (same := owner[reach:] == owner[:-reach]).any():
        decay = (
            (rate[reach:] * (time[:-reach] - time[reach:]).where(same, 0)).exp().where(same, 0.0)
        )
        total[reach:] += decay * total[:-reach]
        reach *= 2
    return total
