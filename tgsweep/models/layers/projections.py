"""Random projections of time-decayed temporal walk matrices (Lu et al., 2024)."""

import torch
from torch import Tensor, nn

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.queries import Revealed
from tgsweep.graph.tensors import take

_FORGOTTEN = 30.0  # e-folds. Beyond it a weight is 0, since subnormal floats are slow on a CPU.


class WalkProjections(nn.Module):
    """A node's vector of length l sums the random vectors of the nodes where its l-step walks end.

    A walk follows contacts in either direction, each strictly earlier than the one before, and
    weighs exp(-rate * age) for each of them. Decay is applied on reading, so an update touches only
    its events' endpoints.
    """

    base: Tensor  # [N + 1, D]: the random vectors, which are the walks of length 0
    walks: Tensor  # [N + 1, length, D], as weighted at `updated`
    updated: Tensor  # [N + 1] ticks
    rate: Tensor  # per tick

    def __init__(self, graph: GraphInfo, length: int, width: int) -> None:
        super().__init__()
        self.origin = graph.origin
        # A node that is added after training must not get the vector of one that it displaces.
        generator = torch.Generator().manual_seed(int(torch.randint(2**62, ())) + graph.nodes)
        base = torch.randn(graph.nodes, width, generator=generator) * width**-0.5
        self.register_buffer("base", nn.functional.pad(base, (0, 0, 0, 1)))
        self.register_buffer("walks", torch.zeros(graph.nodes + 1, length, width))
        self.register_buffer("updated", torch.full((graph.nodes + 1,), graph.origin))
        self.register_buffer("rate", torch.zeros((), dtype=torch.float64))

    def reset(self) -> None:
        self.walks.zero_()
        self.updated.fill_(self.origin)

    def read(self, nodes: Tensor, time: Tensor) -> Tensor:  # [...] -> [..., 1 + length, D]
        steps = torch.arange(1, self.walks.shape[1] + 1, device=nodes.device)
        weight = self._decay((time - take(self.updated, nodes))[..., None] * steps).float()
        walks = take(self.walks, nodes).mul_(weight[..., None])
        return torch.cat([take(self.base, nodes)[..., None, :], walks], -2)

    def observe(self, events: Revealed) -> None:
        """Updates the walks as if one timestamp at a time, so a walk may take several new
        events."""
        size, now = len(events.src), events.time[-1:]
        ends = torch.cat([events.src, events.dst])  # [2B]
        moment = torch.searchsorted(events.time, events.time).repeat(2)
        keys, order = (ends * size + moment).sort(stable=True)  # contacts by node, then by time
        nodes, partner = take(ends, order), take(order.argsort(), (order + size) % (2 * size))
        weight = take(self._decay(now - events.time) * events.valid, order % size)[:, None]
        bounds = (nodes * size, keys, (nodes + 1) * size)
        start, earlier, stop = (torch.searchsorted(keys, bound) for bound in bounds)
        stored, totals = self.read(nodes, now).double().unbind(1), []
        before = stored[0]  # [2B, D]: the walks one step shorter, from before each contact
        for old in stored[1:]:
            # Float64, because the running sum passes through other nodes' contacts.
            sums = nn.functional.pad((weight * take(before, partner)).cumsum(0), (0, 0, 1, 0))
            others = take(sums, start)
            before = old + (take(sums, earlier) - others)
            totals.append(old + (take(sums, stop) - others))
        self.walks.index_copy_(0, nodes, torch.stack(totals, 1).float())  # a node's rows agree
        self.updated.index_copy_(0, nodes, now.expand_as(nodes))

    def _decay(self, ticks: Tensor) -> Tensor:
        folds = self.rate * ticks.clamp(min=0)  # latency is timed on queries from before the state
        return (-folds).exp().where(folds < _FORGOTTEN, 0.0)
