"""CognTKE (Chen et al., 2025, arXiv:2412.16557), in the form that its code calls TRED_GNN20.

Departures: a weight that becomes NaN fails the trial, where the reference replaces it; and under
frozen history a lag goes on growing with the time asked about.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, leaky_relu, linear

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.fact_history import FactHistory
from tgsweep.graph.history import History
from tgsweep.graph.queries import Revealed
from tgsweep.graph.tensors import take
from tgsweep.models.layers.basic import Dropout, gru_update
from tgsweep.models.layers.segments import segment_sum
from tgsweep.models.tkg.base import Forecaster
from tgsweep.models.tkg.configs import CognTKEConfig

# Queries are taken in groups of about this many edges: within a CPU's cache, or filling a GPU.
_EDGES_PER_BLOCK = {"cpu": 2**15, "cuda": 2**22}
_QUERIES_PER_BLOCK = 128  # whose subgraphs are listed at once


class _Hop(NamedTuple):
    """The edges of one hop of the queries' subgraphs. Their members are in order of query."""

    source: Tensor  # [E], a member
    target: Tensor  # [E], a member after this hop
    kind: Tensor  # [E], lag * (2R + 1) + relation
    loops: Tensor  # [V], each member's place after this hop
    row: Tensor  # [V'], the query of each member after this hop
    node: Tensor  # [V']


class _Layer(nn.Module):
    def __init__(self, config: CognTKEConfig, kinds: int) -> None:
        super().__init__()
        width, attention = config.width, config.attention_width
        self.relations = nn.Parameter(torch.randn(kinds, width))
        hidden = nn.Linear(width + config.time_width, width)
        self.timed = nn.Sequential(hidden, nn.LeakyReLU(), nn.Linear(width, width), nn.LeakyReLU())
        self.gate = nn.Linear(3 * width, 2 * width)
        self.candidate = nn.Linear(2 * width, width)
        self.of_state = nn.Linear(width, attention, bias=False)
        self.of_edge = nn.Linear(width, attention, bias=False)
        self.of_query = nn.Linear(width, attention)
        self.attention = nn.Linear(attention, 1, bias=False)
        self.output = nn.Linear(width, width, bias=False)
        exponent = torch.arange(config.time_width) // 2 * 2 / config.time_width
        self.frequencies: Tensor
        self.register_buffer("frequencies", 10_000.0**-exponent, persistent=False)

    def forward(self, hop: _Hop, state: Tensor | None, row: Tensor, asked: Tensor) -> Tensor:
        """Passes messages from members with a `state` [V, D] (None is zero) and a `row` [V]. Linear
        maps run once per edge kind, query and member, which leaves one product for each edge."""
        width, query = self.output.in_features, take(self.relations, asked)
        kinds, kind = hop.kind.unique(return_inverse=True)
        edge = self._describe(kinds)
        used = 2 * width if state is not None else width  # the reset gate has only zeros to act on
        by_edge, by_query, by_state = self.gate.weight[:used].split(width, 1)
        from_edge, from_state = self.candidate.weight.split(width, 1)
        gates = take(linear(query, by_query, self.gate.bias[:used]), row)
        focus = take(self.of_query(query), row)
        if state is not None:
            gates, focus = gates + linear(state, by_state), focus + self.of_state(state)
        edge_gates = linear(edge, by_edge)

        def gate(part: slice) -> Tensor:
            member = take(gates[:, part].contiguous(), hop.source)
            return take(edge_gates[:, part].contiguous(), kind).add_(member).sigmoid_()

        proposed = take(linear(edge, from_edge, self.candidate.bias), kind)
        if state is None:
            messages = gate(slice(width)) * proposed.tanh_()
        else:
            sent = take(state, hop.source)
            proposed = proposed.addmm_(gate(slice(width, None)) * sent, from_state.T)
            messages = torch.lerp(sent, proposed.tanh_(), gate(slice(width)))
        focus = take(focus, hop.source) + take(self.of_edge(edge), kind)
        messages = messages * self.attention(leaky_relu(focus)).sigmoid_()
        degree = hop.target.bincount(minlength=len(hop.row))[:, None]
        return self.output(segment_sum(messages, hop.target, len(degree)) * (degree + 1e-4).rsqrt())

    def _describe(self, kinds: Tensor) -> Tensor:
        relation = take(self.relations, kinds % len(self.relations))
        angle = (kinds // len(self.relations))[:, None] * self.frequencies
        odd = torch.arange(angle.shape[1], device=angle.device) % 2 == 1
        return relation + self.timed(torch.cat([relation, angle.cos().where(odd, angle.sin())], 1))


class CognTKE(Forecaster):
    """A forecaster that passes messages along a subgraph grown from each query's subject."""

    config: CognTKEConfig

    def __init__(self, config: CognTKEConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph)
        kinds = graph.directions + 1  # with the self-loop
        self.layers = nn.ModuleList(_Layer(config, kinds) for _ in range(config.layers))
        self.dropout = Dropout(config.dropout)
        self.cell = nn.GRUCell(config.width, config.width)
        self.final = nn.Linear(config.width, 1, bias=False)

    def score_all(self, past: History, src: Tensor, rel: Tensor, time: Tensor) -> Tensor:
        return torch.cat([scores for _, scores in self._blocks(past, src, rel, time)])

    def loss(self, batch: Revealed) -> Iterator[Tensor]:
        for rows, scores in self._blocks(batch.past, batch.src, batch.rel, batch.time):
            yield cross_entropy(scores, batch.dst[rows], reduction="sum")

    def _blocks(
        self, past: History, src: Tensor, rel: Tensor, time: Tensor
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields blocks of consecutive rows, with their scores."""
        facts, limit = past.facts(), _EDGES_PER_BLOCK[src.device.type]
        now = facts.seen + (time - past.until) // self.graph.step  # in snapshots
        for batch in torch.arange(len(src), device=src.device).split(_QUERIES_PER_BLOCK):
            hops = self._grow(facts.select(batch), src[batch], now[batch])
            edges = take(hops[-1].row, hops[-1].target).bincount(minlength=len(batch))
            sizes = ((edges.cumsum(0) - edges) // limit).unique_consecutive(return_counts=True)[1]
            start = 0
            for rows in batch.split(sizes.tolist()):
                part = hops if len(sizes) == 1 else _cut(hops, start, start + len(rows))
                yield rows, self._reason(part, rel[rows])
                start += len(rows)

    def _grow(self, facts: FactHistory, src: Tensor, now: Tensor) -> list[_Hop]:
        size, loop = self.graph.nodes, self.graph.directions
        row, node, hops = torch.arange(len(src), device=src.device), src, []
        for layer in range(len(self.layers)):
            window = self.config.window if layer else self.config.global_window
            edges = facts.from_snapshot(facts.seen - window).select(row).leaving(node)
            # Each member's loop comes before its facts, which keeps the edges in order of query.
            member = torch.arange(len(row), device=row.device)
            at_loop = member + torch.searchsorted(edges.owner, member)
            at_fact = edges.owner + torch.arange(1, len(edges.owner) + 1, device=row.device)
            source, dst, kind = row.new_empty(3, len(member) + len(edges.owner))
            source[at_loop], dst[at_loop], kind[at_loop] = member, node, loop
            lag = take(take(now, row), edges.owner) - edges.snapshot
            source[at_fact], dst[at_fact] = edges.owner, edges.dst
            kind[at_fact] = lag * (loop + 1) + edges.rel
            members, target = (take(row, source) * size + dst).unique(return_inverse=True)
            row, node = members // size, members % size
            hops.append(_Hop(source, target, kind, take(target, at_loop), row, node))
        return hops

    def _reason(self, hops: list[_Hop], asked: Tensor) -> Tensor:
        state, row = None, torch.arange(len(asked), device=asked.device)
        for layer, hop in zip(self.layers, hops, strict=True):
            received = self.dropout(layer(hop, state, row, asked))
            given = linear(received, self.cell.weight_ih, self.cell.bias_ih)
            before = received.new_zeros(1 if state is None else len(received), received.shape[1])
            if state is not None:
                before.index_copy_(0, hop.loops, state)
            state, row = gru_update(self.cell, given, before), hop.row
        assert state is not None
        scores = state.new_zeros(len(asked), self.graph.nodes)  # also in the loss, where unreached
        return scores.index_put_((row, hops[-1].node), self.final(state)[:, 0])


def _cut(hops: list[_Hop], start: int, stop: int) -> list[_Hop]:
    """Cuts out the subgraphs of queries `start` to `stop`, and renumbers them from 0."""
    queries = bounds = hops[0].row.new_tensor([start, stop])
    parts = []
    for hop in hops:
        following = torch.searchsorted(hop.row, queries)
        spans = (torch.searchsorted(hop.source, bounds), bounds, following)
        edges, before, after = (slice(*each.tolist()) for each in spans)
        source, target = hop.source[edges] - before.start, hop.target[edges] - after.start
        loops, row = hop.loops[before] - after.start, hop.row[after] - start
        parts.append(_Hop(source, target, hop.kind[edges], loops, row, hop.node[after]))
        bounds = following
    return parts
