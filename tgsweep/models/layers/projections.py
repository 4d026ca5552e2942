"""Random projections of time-decayed temporal walk matrices (Lu et al., 2024)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History
from tgsweep.graph.queries import Revealed
from tgsweep.graph.tensors import run_starts, take
from tgsweep.models.base import VERSIONED_EVENTS
from tgsweep.models.layers.versions import VersionIndex

_NEGLIGIBLE = 1e-15  # read as 0, since products of smaller floats are subnormal, and slow on a CPU


class _Versions(NamedTuple):
    """The states within one window of events, in the rows of a `VersionIndex`."""

    rows: VersionIndex
    walks: Tensor
    updated: Tensor
    times: Tensor  # the last timestamp before the window, then the window's; its last one pads


class WalkProjections(nn.Module):
    """A node's vector of length l sums the random vectors of the nodes where its l-step walks end.

    A walk follows contacts in either direction, each observed before the one before, and weighs
    exp(-rate * age) for each of them. Ages count up to the latest observed event. Decay is applied
    on reading, so an update touches only its events' endpoints.
    """

    key: Tensor  # the seed of `base`
    base: Tensor  # [N + 1, D]: the random vectors, which are the walks of length 0
    # Float64, so that the order of the sums does not show: the inner products magnify rounding.
    walks: Tensor  # [N + 1, length, D], as weighted at `updated`
    updated: Tensor  # [N + 1] ticks
    latest: Tensor  # the tick of the latest observed event
    rate: Tensor  # per tick

    def __init__(self, graph: GraphInfo, length: int, width: int) -> None:
        super().__init__()
        self.graph, rows = graph, graph.nodes + 1
        # A node that is added after training must not get the vector of one that it displaces.
        self.register_buffer("key", torch.randint(2**62, ()) + graph.nodes)
        self.register_buffer("base", torch.empty(rows, width))
        self.register_buffer("walks", torch.zeros(rows, length, width, dtype=torch.float64))
        self.register_buffer("updated", torch.full((rows,), graph.origin))
        self.register_buffer("latest", torch.tensor(graph.origin))
        self.register_buffer("rate", torch.zeros((), dtype=torch.float64))
        self._versions: _Versions | None = None  # kept once made, for its addresses
        self._in_window = False
        self._draw()

    def reset(self) -> None:
        """Forgets all walks. In training it also draws new random vectors."""
        self.walks.zero_()
        self.updated.fill_(self.graph.origin)
        self.latest.fill_(self.graph.origin)
        self._in_window = False
        if self.training:
            self._draw()

    def read(self, past: History, nodes: Tensor) -> Tensor:  # [Q, ...] -> [Q, ..., 1 + length, D]
        if self._in_window and (versions := self._versions):
            earlier = torch.searchsorted(versions.times, past.now.contiguous()) - 1
            latest = take(versions.times, earlier.clamp_(min=0)).view(-1, *[1] * (nodes.dim() - 1))
            walks = self._aged(versions, versions.rows.rows(past, nodes), latest)
        else:
            walks = self._aged(self, nodes, self.latest)
        kept = nn.functional.hardshrink(walks.float(), _NEGLIGIBLE)
        return torch.cat([take(self.base, nodes)[..., None, :], kept], -2)

    def observe(self, events: Revealed) -> None:
        """Adds the events as one batch, so no walk takes two of them."""
        ends, partners = torch.cat([events.src, events.dst]), torch.cat([events.dst, events.src])
        self.latest.copy_(events.time[-1])
        stored = self._aged(self, ends, self.latest)  # [2B, length, D]
        onward = stored[:, :-1].roll(len(events.src), 0)
        shorter = torch.cat([take(self.base, partners)[:, None].double(), onward], 1)
        weight = (self._decay(self.latest - events.time) * events.valid).repeat(2)
        self.walks.index_copy_(0, ends, stored)  # a node's rows agree
        self.walks.index_add_(0, ends, shorter.mul_(weight[:, None, None]))
        self.updated.index_copy_(0, ends, self.latest.expand_as(ends))

    def observe_versioned(self, events: Revealed | None) -> None:
        """Adds the events one timestamp at a time, with one pass for each length of walk."""
        self._in_window = events is not None
        if events is None:
            return
        versions = self._versions = self._versions or self._empty_versions()
        node, version = versions.rows.start(events)  # [V], [2B]
        time = torch.empty_like(node).index_copy_(0, version, events.time.repeat(2))
        first, partner = versions.rows.first, version.roll(len(events.src))
        new, opens = slice(first, first + len(node)), run_starts(node)
        previous = node.where(opens, torch.arange(new.start, new.stop, device=node.device) - 1)
        versions.walks[:first], versions.updated[:first] = self.walks, self.updated
        versions.updated[new] = time
        times = torch.cat([self.latest[None], events.time.unique_consecutive()])
        versions.times.copy_(times[-1])[: len(times)] = times

        gap = time - take(versions.updated, previous)
        before = take(self.base, node).double()  # [V, D]: one step shorter, just before a version
        for length, table in enumerate(versions.walks.unbind(1), 1):
            gains = torch.zeros_like(before).index_add_(0, version, take(before, partner))
            decay = self._decay(length * gap)[:, None]
            gains[opens] += decay[opens] * take(table, node[opens])
            table[new] = _decayed_sums(gains, decay * ~opens[:, None])
            before = decay * take(table, previous)

        closes = opens.roll(-1)
        self.walks[node[closes]] = versions.walks[new][closes]
        self.updated[node[closes]] = time[closes]
        self.latest.copy_(times[-1])

    def _draw(self) -> None:
        """Draws the next random vectors, on the CPU so that they are the same on any device."""
        generator = torch.Generator().manual_seed(int(self.key))
        self.key.copy_(torch.randint(2**62, (), generator=generator, device="cpu"))
        vectors = torch.randn(self.base.shape, generator=generator, device="cpu")
        self.base.copy_(vectors * self.base.shape[1] ** -0.5)

    def _empty_versions(self) -> _Versions:
        rows = VersionIndex(self.graph, self.walks.device)
        walks = self.walks.new_zeros(rows.size, *self.walks.shape[1:])
        updated, times = map(self.updated.new_zeros, (rows.size, 1 + VERSIONED_EVENTS))
        return _Versions(rows, walks, updated, times)

    def _aged(self, states: "WalkProjections | _Versions", rows: Tensor, time: Tensor) -> Tensor:
        """Returns the walks [..., length, D] in some rows, as weighted at `time`."""
        lengths = torch.arange(1, self.walks.shape[1] + 1, device=rows.device)
        weight = self._decay((time - take(states.updated, rows))[..., None] * lengths)
        return take(states.walks, rows).mul_(weight[..., None])

    def _decay(self, ticks: Tensor) -> Tensor:
        return (-self.rate * ticks.clamp(min=0)).exp()  # a step that is timed comes out of turn


def _decayed_sums(gains: Tensor, kept: Tensor) -> Tensor:
    """Solves sums[i] = kept[i] * sums[i - 1] + gains[i] in place, for [V, D] gains and [V, 1]
    shares, by doubling the reach. Unlike a rescaled cumulative sum, it suits any decay."""
    reach = 1
    while kept[reach:].any():
        gains[reach:] += kept[reach:] * gains[:-reach]
        kept[reach:] = kept[reach:] * kept[:-reach]
        reach *= 2
    return gains
