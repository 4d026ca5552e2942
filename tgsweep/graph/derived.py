"""Tables behind the lookups that only some models use, each built on first use."""

import torch
from torch import Tensor

from tgsweep.graph.index import EventIndex
from tgsweep.graph.tensors import run_starts, take


def first_contacts(index: EventIndex) -> tuple[Tensor, Tensor]:
    """Returns the index's contact keys and nodes, cut down to each pair's first contact."""
    owner = index.contact_keys // len(index)
    pairs, order = (owner * index.graph.nodes + index.contact_nodes).sort(stable=True)
    first = order[run_starts(pairs)].sort().values
    return index.contact_keys[first], index.contact_nodes[first]


def feature_sums(index: EventIndex) -> tuple[Tensor, Tensor]:
    """Returns fixed-point prefix sums of contacts' node features, and the scale. Floats would carry
    rounding from future events. Totals may wrap; sums of up to 2**22 contacts stay exact."""
    features = index.node_features.double()
    scale = 2.0**40 / features.abs().amax(0).clamp(min=1e-30)  # [F]
    sums = take((features * scale).round().long(), index.contact_nodes).cumsum_(0)
    return torch.nn.functional.pad(sums, (0, 0, 1, 0)), scale


def memory_periods(index: EventIndex, within: int | None) -> tuple[Tensor, Tensor, Tensor]:
    """Finds the periods in which EdgeBank remembers a triple; a gap of over `within` ticks starts a
    new one. Returns sorted keys of their first [P] and last [P] events, and each event's expiry [E]
    in ticks. With `within=None` nothing expires, and the last two are empty."""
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
    """Returns fixed-point prefix sums of the contacts' sampling weights. A weight is exp(p), where
    p is the contact's share of exp(rate * time) among its node's contacts so far."""
    owner, time = index.contact_keys // len(index), index.time[index.contact_keys % len(index)]
    total = decayed_counts(owner, time, torch.full_like(time, rate, dtype=torch.float64))
    return torch.nn.functional.pad(((1 / total).exp() * 2**24).long().cumsum(0), (1, 0))


def decayed_counts(owner: Tensor, time: Tensor, rate: Tensor) -> Tensor:
    """Sums exp(-rate * age) over the owner's rows up to each row; rows are sorted by owner and
    time. The scan doubles its reach, so unlike a cumulative sum it cannot overflow or see later
    rows."""
    total, reach = torch.ones_like(rate), 1
    while (same := owner[reach:] == owner[:-reach]).any():
        lag = (time[:-reach] - time[reach:]).where(same, 0)
        total[reach:] += (rate[reach:] * lag).exp().where(same, 0.0) * total[:-reach]
        reach *= 2
    return total
