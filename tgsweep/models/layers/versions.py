"""Finds the version of a node's state that a query may see, within one window of events."""

import torch
from torch import Tensor

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History
from tgsweep.graph.queries import Revealed
from tgsweep.graph.tensors import take
from tgsweep.models.base import VERSIONED_EVENTS

_UNUSED = torch.iinfo(torch.int64).max


class VersionIndex:
    """The rows of a table of `size` states. The first N + 1 are the nodes' states before the
    window. One follows for each node and timestamp at which it has an event, by node and then time.

    Its tensors keep their shapes and addresses, so `rows` can be captured.
    """

    def __init__(self, graph: GraphInfo, device: torch.device) -> None:
        self.first = graph.nodes + 1  # the row of the first version
        # The window's last timestamp may be of any size, but makes at most a version of each node.
        self.size = self.first + 2 * VERSIONED_EVENTS + graph.nodes
        self._times = torch.full((VERSIONED_EVENTS,), _UNUSED, device=device)
        self._keys = torch.full((self.size - self.first,), _UNUSED, device=device)

    def start(self, events: Revealed) -> tuple[Tensor, Tensor]:
        """Indexes a new window. Returns the node of each version [V], and the version that each
        source and then each destination makes [2B], both counted from `first`."""
        times, moment = events.time.unique_consecutive(return_inverse=True)
        ends = torch.cat([events.src, events.dst])
        keys, version = (ends * (VERSIONED_EVENTS + 1) + moment.repeat(2)).unique(
            return_inverse=True
        )
        for table, used in ((self._times, times), (self._keys, keys)):
            table.fill_(_UNUSED)[: len(used)] = used
        return keys // (VERSIONED_EVENTS + 1), version

    def rows(self, past: History, nodes: Tensor) -> Tensor:  # [Q, ...] -> [Q, ...]
        """Each node's latest version from strictly before its query."""
        moment = torch.searchsorted(self._times, past.now.contiguous())
        start = nodes * (VERSIONED_EVENTS + 1)
        after = torch.searchsorted(self._keys, start + moment.view(-1, *[1] * (nodes.dim() - 1)))
        found = (after > 0) & (take(self._keys, (after - 1).clamp(min=0)) >= start)
        return (after + (self.first - 1)).where(found, nodes)
