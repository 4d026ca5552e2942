"""Node memory that takes in a window of events as if one timestamp at a time.

A node's message at a timestamp reads only states from before it. So the messages are sorted into
levels, each of which reads only what earlier levels wrote, and a level is computed at once.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History
from tgsweep.graph.queries import Revealed
from tgsweep.graph.tensors import take
from tgsweep.models.layers.basic import TimeEncoder
from tgsweep.models.layers.memory import Memory
from tgsweep.models.layers.versions import VersionIndex


class Partners(NamedTuple):
    """How V messages describe their other endpoints."""

    reads: Tensor  # [V, R], the rows of the table that each needs
    # Given an order of the messages and the sizes of the levels, yields each level's [·, width]
    # from the table as it then is. None stands for the state in the one row that is read.
    by_level: Callable[[Tensor, list[int]], Iterator[Tensor]] | None = None


class MemoryVersions:
    """Every state that a `Memory` has within a window. It is read as the memory itself is."""

    def __init__(self, memory: Memory, graph: GraphInfo) -> None:
        self._memory, self._index = memory, VersionIndex(graph, memory.updated.device)
        self.size, self._first = self._index.size, self._index.first
        self._states = memory.messages.new_zeros(self.size, memory.width)
        # An unused row belongs to the padding node: with fixed shapes it may be read.
        self._nodes = torch.arange(self.size, device=memory.updated.device).clamp_(max=graph.nodes)
        self.pending = memory.pending.new_ones(self.size)
        self.updated = memory.updated.new_zeros(self.size)
        self._stale: Tensor | None = None  # nodes whose first row is behind the memory; None: all

    def rows(self, past: History, nodes: Tensor) -> Tensor:
        return self._index.rows(past, nodes)

    def nodes_of(self, rows: Tensor) -> Tensor:
        return take(self._nodes, rows)

    def read(self, rows: Tensor) -> Tensor:
        return take(self._states, rows)

    def close(self) -> None:
        """Notes that the memory may change before the next window."""
        self._stale = None

    def observe(
        self,
        events: Revealed,
        clock: TimeEncoder,
        partners_of: Callable[[History, Tensor, Tensor], Partners],
    ) -> None:
        """Computes the window's versions, and leaves each node's last message in the memory."""
        self._catch_up()
        size, (nodes, version) = len(events.src), self._index.start(events)
        ends = torch.arange(2 * size, device=nodes.device)
        # A node keeps its last message as a destination or, without one, its last as a source.
        kept = torch.zeros_like(nodes).scatter_reduce_(0, version, ends, "amax")
        event, new = kept % size, slice(self._first, self._first + len(nodes))
        other = torch.cat([events.dst, events.src])[kept]
        time, past = events.time[event], events.past.select(event)
        self._nodes[new], self.updated[new] = nodes, time
        own, partners = self.rows(past, nodes), partners_of(past, other, time)
        reads = torch.cat([own[:, None], partners.reads], 1)
        rest = torch.cat([clock(time, self.updated[own]), take(events.features, event)], 1)

        order, sizes = self._levels(reads, time)
        described = self._compute(take(reads, order), partners, rest, order, sizes)

        last = nodes.diff(append=nodes[-1:] + 1).nonzero()[:, 0]  # version of each node
        parts = [self.read(own[last]), take(described, order.argsort()[last]), take(rest, last)]
        self._memory.write(nodes[last], torch.cat(parts, 1), time[last])
        self._stale = nodes[last]

    def _catch_up(self) -> None:
        memory = self._memory
        stale = self._nodes[: self._first] if self._stale is None else self._stale
        for nodes in stale.split(2**14):
            self._states[nodes] = memory.read(nodes)
        self.pending[stale], self.updated[stale] = memory.pending[stale], memory.updated[stale]

    def _levels(self, reads: Tensor, time: Tensor) -> tuple[Tensor, list[int]]:
        """An order of the versions in which none precedes what it reads, and the levels' sizes."""
        by_time = time.argsort()
        needed = (take(reads, by_time) - self._first).clamp_(min=-1).tolist()
        level = [0] * (len(time) + 1)  # the last stands for every state from before the window
        level_of = level.__getitem__
        for version, earlier in zip(by_time.tolist(), needed, strict=True):
            level[version] = 1 + max(map(level_of, earlier))
        levels = torch.tensor(level[:-1], device="cpu")
        return levels.argsort(stable=True).to(time.device), levels.bincount()[1:].tolist()

    def _compute(
        self, reads: Tensor, partners: Partners, rest: Tensor, order: Tensor, sizes: list[int]
    ) -> Tensor:
        """Fills the table. Returns how each version describes its partner; that and `reads` are in
        the levels' order."""
        memory, states, width = self._memory, self._states, self._memory.width
        weight, bias, cell = memory.cell()
        by_states = weight[:, : 2 * width].T.contiguous()
        known = torch.addmm(bias, take(rest, order), weight[:, 2 * width :].T).split(sizes)
        targets = (order + self._first).split(sizes)
        if partners.by_level is None:
            inputs = (
                states.index_select(0, rows).view(-1, 2 * width)
                for rows in reads.flatten().split([2 * size for size in sizes])
            )
        else:
            levels = zip(reads[:, 0].split(sizes), partners.by_level(order, sizes), strict=True)
            inputs = (torch.cat([states.index_select(0, rows), other], 1) for rows, other in levels)
        seen = []
        for both, summed, rows in zip(inputs, known, targets, strict=True):
            states.index_copy_(0, rows, cell(torch.addmm(summed, both, by_states), both))
            seen.append(both)
        return torch.cat(seen)[:, width:]
