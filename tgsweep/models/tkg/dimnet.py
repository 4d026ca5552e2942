"""DiMNet (Dong et al., 2025, arXiv:2505.14020).

As released, its second pass runs on one graph of the whole batch's guesses. The batch holds every
fact in both directions, so each query's answer is in it as another query's subject. Here each query
has a second pass of its own, unless `second_pass` is `batch`. Other departures: the weights that
the reference leaves uninitialised are Xavier, and a lone query keeps the decoder's last norm.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, leaky_relu, linear
from torch.utils.checkpoint import checkpoint

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.facts import Snapshot
from tgsweep.graph.history import History
from tgsweep.graph.queries import Revealed
from tgsweep.graph.tensors import take
from tgsweep.models.layers.basic import Dropout, gru_update, narrowed_linear, unit
from tgsweep.models.layers.geometric import segment_mean, segment_softmax
from tgsweep.models.tkg.base import SnapshotForecaster
from tgsweep.models.tkg.configs import DiMNetConfig
from tgsweep.models.tkg.decoder import SLOPE, ConvTransE
from tgsweep.models.tkg.pna import PNA, Inbox

_GUESSES_PER_BLOCK = 2**13  # so that the second pass stays in the cache
_GUESSES_KEPT = 2**16  # for the backward pass: over 1 GB at the default size


class State(NamedTuple):
    """The entities' state between two snapshots."""

    start: Tensor  # [N, D]
    layers: list[Tensor]  # [N, D] each
    stable: Tensor  # [N, D], or [1, D] zeros until a snapshot has been seen
    changing: Tensor  # likewise


class Idle(NamedTuple):
    """A layer's values [N, D] for every node, computed as if the node had no edge."""

    old: Tensor
    carried: Tensor
    gate: Tensor
    input: Tensor
    output: Tensor


class Common(NamedTuple):
    """The part of a step from one state that does not depend on the edges."""

    hidden: Tensor  # [N, 2D]
    layers: list[Idle]


class _Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.previous, self.gate = nn.Linear(width, width), nn.Linear(width, width)
        self.convolution = PNA(width)
        self.norm = nn.LayerNorm(width)

    def idle(self, given: Tensor, old: Tensor, changing: Tensor) -> Idle:
        carried, gate = self.previous(old), self.gate(changing).sigmoid_().expand_as(old)
        result = self.convolution.alone(combined := given + carried)
        return Idle(old, carried, gate, combined, self._update(result, given, old, gate))

    def forward(self, given: Tensor, idle: Idle, relations: Tensor, inbox: Inbox) -> Tensor:
        """Returns the layer's output for the inbox's nodes."""
        old, carried, gate = (take(each, inbox.nodes) for each in idle[:3])
        result = self.convolution(idle.input, carried.add_(given), relations, inbox)
        return self._update(result, given, old, gate)

    def _update(self, result: Tensor, given: Tensor, old: Tensor, gate: Tensor) -> Tensor:
        return torch.lerp(old, leaky_relu(self.norm(result), SLOPE).add_(given), gate)


class DiMNet(SnapshotForecaster):
    """A snapshot forecaster that separates stable from changing factors, and decodes twice."""

    config: DiMNetConfig

    def __init__(self, config: DiMNetConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph)
        width = config.width
        self.sees_batch = config.second_pass == "batch"
        self.entities = nn.Parameter(torch.randn(graph.nodes, width))
        self.relations = nn.Parameter(torch.randn(graph.directions, width))
        self.loop = nn.Parameter(torch.randn(width))
        self.relation_map, self.relation_norm = nn.Linear(width, width), nn.LayerNorm(width)
        self.dropout = Dropout(config.dropout)
        self.gate = nn.Linear(width, width)
        self.entity_input = narrowed_linear(width, 2 * width, 2 * width)
        self.relation_input = narrowed_linear(width, 2 * width, 2 * width, bias=False)
        self.input = nn.Linear(2 * width, width)
        self.layers = nn.ModuleList(_Layer(width) for _ in range(config.layers))
        self.query, self.key = nn.Linear(2 * width, width), nn.Linear(2 * width, width)
        self.value = nn.Linear(width, width)
        self.dynamics = nn.Parameter(nn.init.xavier_uniform_(torch.empty(width, width)))
        self.cell = nn.GRUCell(width, width)
        self.decoder = ConvTransE(width, config.dropout)

    def score_all(self, past: History, src: Tensor, rel: Tensor, time: Tensor) -> Tensor:
        scores = self.entities.new_empty(len(src), self.graph.nodes)
        block = max(1, _GUESSES_PER_BLOCK // self.config.top_k)

        def stacked(nodes: Tensor, window: list[Snapshot]) -> tuple[Tensor, Tensor]:
            state, relations, _ = self.encode(take(self.entities, nodes), window)
            parts = torch.broadcast_tensors(state.stable, state.changing, *state.layers)
            return torch.stack(parts, 1), relations

        for rows, (states, relations) in self.each_window(past, self.config.history, stacked):
            stable, changing, *layers = states.transpose(0, 1).contiguous()
            common = self.prepare(State(self.entities, layers, stable, changing))
            parts = rows.split(block)
            if self.sees_batch:  # under frozen history, several timestamps have this past
                parts = tuple(rows[time[rows] == moment] for moment in time[rows].unique())
            for part in parts:
                scores[part] = self.decode(common, relations, src[part], rel[part])[1]
        return scores

    def loss(self, batch: Revealed) -> Iterator[Tensor]:
        [(_, window)] = batch.past.facts().windows(self.config.history)
        state, relations, stable = self.encode(self.entities, window)
        scores = self.decode(self.prepare(state), relations, batch.src, batch.rel)[1]
        yield cross_entropy(scores, batch.dst) + self.auxiliary_loss(stable)

    def encode(self, start: Tensor, window: list[Snapshot]) -> tuple[State, Tensor, list[Tensor]]:
        """Returns the state after the window, its relation vectors, and each stable factor."""
        window = [self._without_repeats(edges) for edges in window]
        relations, nothing = self._relate(window), self.loop.new_zeros(1, self.config.width)
        state, stable = State(start, [start] * len(self.layers), nothing, nothing), []
        for place, edges in enumerate(window):
            common = self.prepare(state)
            inbox = Inbox.together(edges.src, edges.rel, edges.dst[:, None], self.graph.nodes)
            evolved = self._evolve(common, relations, inbox)
            pairs = zip(common.layers, evolved, strict=True)
            layers = [idle.output.index_copy(0, edges.active, active) for idle, active in pairs]
            state = self._disentangle(state, layers, window[place - 1] if place else None)
            stable.append(state.stable)
        return state, relations, stable

    def prepare(self, state: State) -> Common:
        kept = torch.lerp(state.start, state.layers[-1], self.gate(state.stable).sigmoid_())
        hidden = self.entity_input(kept)
        given, layers = unit(self.input(hidden.relu())), []
        for layer, old in zip(self.layers, state.layers, strict=True):
            layers.append(layer.idle(given, old, state.changing))  # type: ignore[operator]
            given = layers[-1].output
        return Common(hidden, layers)

    def decode(
        self, common: Common, relations: Tensor, src: Tensor, rel: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the [Q, N] scores of both passes."""
        asked, size, last = take(self.relations, rel), self.graph.nodes, common.layers[-1]
        with torch.no_grad():
            entities = last.old.tanh()
            first = self.decoder(take(entities, src), asked) @ entities.T
            guesses = first.topk(min(self.config.top_k, size), sorted=False).indices  # [Q, k]
        if self.sees_batch:
            inbox = Inbox.together(src, rel, guesses, size)
            active = self._evolve(common, relations, inbox)[-1]
            entities = last.output.index_copy(0, inbox.nodes, active).tanh_()
            return first, self.decoder(take(entities, src), asked) @ entities.T

        def second_pass(src: Tensor, rel: Tensor, guesses: Tensor) -> Tensor:
            return self._evolve(common, relations, Inbox.apart(src, rel, guesses, size))[-1].tanh()

        if guesses.numel() <= _GUESSES_KEPT:
            active = second_pass(src, rel, guesses)
        else:  # worked out again in the backward pass, a block at a time
            block = -(-_GUESSES_PER_BLOCK // guesses.shape[1])
            parts = zip(*(each.split(block) for each in (src, rel, guesses)), strict=True)
            outputs = (checkpoint(second_pass, *part, use_reentrant=False) for part in parts)
            active = torch.cat(list(outputs))
        idle = last.output.tanh()
        decoded = self.decoder(Inbox.apart(src, rel, guesses, size).senders(idle, active), asked)
        guessed = active.unflatten(0, guesses.shape) @ decoded[:, :, None]
        return first, (decoded @ idle.T).scatter_(1, guesses, guessed[..., 0])

    def auxiliary_loss(self, stable: list[Tensor]) -> Tensor | float:
        pairs = pairwise(map(unit, stable))
        drift = [1 - torch.dot(a.flatten(), b.flatten()) / len(a) for a, b in pairs]
        return sum(drift) + 0.1 * self.dynamics.norm() if drift else 0.0

    def _without_repeats(self, edges: Snapshot) -> Snapshot:
        size, kinds = self.graph.nodes, self.graph.directions
        keys = ((edges.dst * kinds + edges.rel) * size + edges.src).unique()
        return Snapshot.of(keys % size, keys // size % kinds, keys // size // kinds)

    def _relate(self, window: list[Snapshot]) -> Tensor:
        """Mixes each relation's vector with those of the relations that share its entities."""
        kinds = self.graph.directions
        shared = self.loop.new_zeros(kinds, kinds)
        if window and len(window[0].src):
            src, rel = (torch.cat(column) for column in list(zip(*window, strict=True))[:2])
            subjects, subject = src.unique(return_inverse=True)
            counts = (subject * kinds + rel).bincount(minlength=len(subjects) * kinds)
            counts = counts.view(-1, kinds)
            shares = counts / counts.sum(1, keepdim=True)
            # An entity is a fact's object exactly when it is the subject of its inverse.
            shared = shares.T @ shares
            shared = shared + shared.roll((kinds // 2, kinds // 2), (0, 1))
        shared = shared + (shared.diagonal() == 0).float().diag()
        scale = shared.sum(1).rsqrt()
        mixed = self.relation_map((scale[:, None] * shared * scale) @ self.relations)
        return self.relations + self.dropout(leaky_relu(self.relation_norm(mixed), SLOPE))

    def _evolve(self, common: Common, relations: Tensor, inbox: Inbox) -> list[Tensor]:
        """Returns the new state of the inbox's nodes, by layer."""
        hidden = inbox.add_mean(take(common.hidden, inbox.nodes), self.relation_input(relations))
        evolved = [unit(self.input(hidden.relu_()))]
        for layer, idle in zip(self.layers, common.layers, strict=True):
            evolved.append(layer(evolved[-1], idle, relations, inbox))
        return evolved[1:]

    def _disentangle(self, state: State, layers: list[Tensor], edges: Snapshot | None) -> State:
        old, new, cell = state.layers[-1], layers[-1], self.cell
        stable = changing = values = self.value(old)  # a node without edges attends only to itself
        if edges and len(edges.src):
            size, heads = len(edges.active), self.config.heads
            src, dst = torch.cat([edges.src, edges.active]), torch.cat([edges.dst, edges.active])
            slot = torch.cat([edges.slot, torch.arange(size, device=old.device)])
            kinds = torch.cat([take(self.relations, edges.rel), self.loop.expand(size, -1)])
            query = self.query(torch.cat([take(new, dst), kinds], 1)).unflatten(1, (heads, -1))
            key = self.key(torch.cat([take(old, src), kinds], 1)).unflatten(1, (heads, -1))
            match = (query * key).sum(-1, keepdim=True) / math.sqrt(key.shape[-1])
            received = take(values, src).view_as(key)

            def pool(logits: Tensor) -> Tensor:
                weighted = (segment_softmax(logits, slot, size) * received).flatten(1)
                return values.index_copy(0, edges.active, segment_mean(weighted, slot, size))

            changing, stable = pool(match), pool(-match)
        given = linear(changing, cell.weight_ih @ self.dynamics, cell.bias_ih)
        return State(state.start, layers, stable, gru_update(cell, given, state.changing))
