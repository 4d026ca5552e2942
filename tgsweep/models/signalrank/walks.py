"""Short random walks from each query's source, on contacts that fade with age."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from tgsweep.graph.fact_stats import FactStats, Triples
from tgsweep.graph.tensors import run_starts, take
from tgsweep.models.layers.segments import run_sums

# A contact weighs exp(-age / scale) at the longest scales, and exp(-(age / window) ** _EDGE) for
# some shares of the very longest. After a change, a window sheds the old contacts without
# weakening the new ones.
_FADING, _WINDOWS, _EDGE = 4, tuple(2 ** (-k / 2) for k in range(2, 7)), 6
WALK_KINDS = _FADING + len(_WINDOWS)
_STOPPING = 0.3  # the weight of going nowhere, against 1 for a fresh contact
_FAINT = 0.01  # a node is dropped unless the probabilities of all kinds add up to this


class Reached(NamedTuple):
    """The nodes that walks have reached, with the probability for each kind of walk."""

    row: Tensor  # [M], ascending
    node: Tensor
    prob: Tensor  # [M, WALK_KINDS]


def walk(
    past: FactStats, met: Triples, nodes: int, hops: int, beam: int, neighbors: int
) -> Iterator[Reached]:
    """Yields the `beam` likeliest nodes after each hop from the second. `met` is the first hop."""
    rows = torch.arange(len(past.seen), device=past.seen.device)
    weights = _weights(met.stat.age, past.scales)
    weights[:, :_FADING] = met.stat.decayed[:, -_FADING:]
    reached = Reached(rows, rows, weights.new_ones(len(rows), WALK_KINDS))
    origin, node = met.row, met.dst
    for hop in range(1, hops + 1):
        starts = torch.searchsorted(origin, torch.arange(len(reached.row), device=rows.device))
        each = reached.prob / run_sums(weights, starts).add_(_STOPPING)
        # Far smaller products would be subnormal numbers, which are slow.
        weights *= take(torch.threshold_(each, 1e-12, 0), origin)
        reached = _likeliest(Reached(take(reached.row, origin), node, weights), rows, nodes, beam)
        if hop > 1:
            yield reached
        if hop < hops:
            origin, node, age = past.select(reached.row).latest(neighbors, src=reached.node)
            weights = _weights(age, past.scales)


def _weights(age: Tensor, scales: tuple[float, ...]) -> Tensor:  # [M] -> [M, WALK_KINDS]
    fading, windows = age.new_tensor(scales[-_FADING:]), age.new_tensor(_WINDOWS)
    rates = torch.block_diag(fading**-1, windows**-_EDGE)
    powers = torch.stack([age, (age / scales[-1]).clamp_(1e-3, 1).pow_(_EDGE)])
    return (powers.T @ -rates).clamp_(min=-25).exp_()


def _likeliest(reached: Reached, rows: Tensor, nodes: int, beam: int) -> Reached:
    cells, order = (reached.row * nodes + reached.node).sort(stable=True)
    starts = run_starts(cells).nonzero()[:, 0]
    prob = run_sums(reached.prob, starts, order)
    total = prob.sum(1)
    strong = (total > _FAINT).nonzero()[:, 0]
    cells = take(cells, take(starts, strong))
    row = cells // nodes
    # A positive float's bits sort as it does.
    order = (row * 2**32 - take(total, strong).view(torch.int32)).argsort(stable=True)
    place = torch.arange(len(row), device=row.device) - take(torch.searchsorted(row, rows), row)
    kept = order[place < beam]
    return Reached(take(row, kept), take(cells, kept) % nodes, take(prob, take(strong, kept)))
