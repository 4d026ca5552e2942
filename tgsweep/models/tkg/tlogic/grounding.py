"""Finds the entities that a rule's body leads to from a subject, without listing its groundings.

A hop carries states (entity, arrival, the entity that a later constraint needs), each with only the
latest first edge that reaches it. Bodies that begin alike from the same subject share those hops.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from tgsweep.graph.fact_history import FactHistory
from tgsweep.graph.tensors import keys_between, run_starts, take
from tgsweep.models.layers.sharing import representatives


class Ends(NamedTuple):
    """The entities at which the rule bodies end."""

    owner: Tensor  # [M], a row
    node: Tensor
    began: Tensor  # the latest snapshot in which a grounding that ends there begins


class _Front(NamedTuple):
    """The places after a hop (a prefix, an entity and the one before it), with arrival times."""

    prefix: Tensor  # [P], ascending
    node: Tensor  # [P]
    previous: Tensor  # [P]; meaningful only where a constraint needs it
    earliest: Tensor  # [P], a snapshot
    arrivals: Tensor  # [A], ascending: place * stride + snapshot
    began: Tensor  # [A], the latest first edge of that arrival or an earlier one at its place


def ground(facts: FactHistory, src: Tensor, body: Tensor, pattern: Tensor, nodes: int) -> Ends:
    """Grounds each row's `body` [Q, 3] and `pattern` [Q, 4], from its subject and in its past."""
    stride, kinds = int(facts.seen.max()) + 1, int(body.max()) + 1
    leader, prefix = representatives(facts.seen * nodes + src, fixed_shapes=False)
    place, nothing = torch.arange(len(leader), device=src.device), torch.zeros_like(leader)
    front = _Front(place, src[leader], nothing, nothing, place * stride, nothing)
    row, ends = torch.arange(len(src), device=src.device), []
    for hop in range(body.shape[1]):
        rel, link = body[row, hop], pattern[row, hop + 1]
        last = body[row, hop + 1] < 0 if hop + 1 < body.shape[1] else torch.ones_like(rel).bool()
        remembers = (pattern[row, 3] == 1) & (hop == 1)  # x₃ must be x₁
        key = (((prefix * kinds + rel) * 4 + link) * 2 + remembers) * 2 + last
        leader, child = representatives(key, fixed_shapes=False)

        step, place = keys_between(front.prefix, prefix[leader], prefix[leader] + 1)
        led = take(leader, step)
        asker, here, link = take(row, led), take(front.node, place), take(link, led)
        target = torch.where(link == hop, here, take(front.previous, place))
        target = torch.where(link == 0, take(src, asker), target).where(link <= hop, -1)
        since = facts.select(asker).from_snapshot(take(front.earliest, place))
        edges = since.links(here, take(rel, led), target, last_only=take(last, led))
        began = edges.snapshot
        if hop:
            arrival = take(place, edges.owner) * stride + edges.snapshot
            began = take(front.began, torch.searchsorted(front.arrivals, arrival, right=True) - 1)

        # Paths through different places merge, unless the place must be remembered.
        own = torch.arange(len(step), device=src.device)
        source = take(own.where(take(remembers, led), torch.searchsorted(step, step)), edges.owner)
        places, place = (source * nodes + edges.dst).unique(return_inverse=True)
        arrivals, order = (place * stride + edges.snapshot).sort()
        place = take(place, order)
        began = (place * stride + take(began, order)).cummax(0).values - place * stride
        opens, source = run_starts(place), places // nodes
        node, previous, earliest = places % nodes, take(here, source), arrivals[opens] % stride
        front = _Front(take(step, source), node, previous, earliest, arrivals, began)

        owner, place = keys_between(front.prefix, child[last], child[last] + 1)
        latest = take(began[opens.roll(-1)], place)
        ends.append((take(row[last], owner), take(front.node, place), latest))
        reached = torch.zeros_like(leader, dtype=torch.bool).index_fill_(0, front.prefix, True)
        going = ~last & take(reached, child)
        row, prefix = row[going], child[going]
        if not len(row):
            break
    return Ends(*map(torch.cat, zip(*ends, strict=True)))
