"""Asking a model about a task's queries, against sampled rivals or against all nodes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgsweep.data.negatives import Candidates
from tgsweep.data.pools import Facts
from tgsweep.evaluation.protocol import Filter
from tgsweep.evaluation.ranks import count_dense, count_listed, require_finite
from tgsweep.evaluation.steps import Rows
from tgsweep.graph.history import History
from tgsweep.graph.index import EventIndex
from tgsweep.graph.queries import Queries
from tgsweep.graph.tensors import expand_ranges
from tgsweep.models.base import Model

PAIRS_PER_CALL = 2**18  # bounds what the evaluator holds; a model may work in smaller blocks

PastAt = Callable[[Tensor, bool], History]  # query times, fixed shapes


class Ranked(NamedTuple):
    counts: dict[Filter, Tensor]  # [3, Q]: rivals above, tied, in all
    score: Tensor  # [Q]
    rival_scores: Tensor  # [Q, K]


def pair_blocks(model: Model, shape: torch.Size) -> list[list[tuple[slice, slice]]]:
    """A grid of near-equal blocks of a [Q, C] matrix, each small enough for one call."""
    limit = model.pairs_per_call()

    def cut(size: int, most: int) -> list[slice]:
        parts = max(1, -(-size // most))
        return [slice(size * part // parts, size * (part + 1) // parts) for part in range(parts)]

    rows, columns = cut(shape[0], max(1, limit // shape[1])), cut(shape[1], limit)
    return [[(row, column) for column in columns] for row in rows]


def score_in_blocks(model: Model, past: History, queries: Queries) -> Tensor:
    def score(rows: slice, columns: slice) -> Tensor:
        about = (queries.src[rows], queries.rel[rows], queries.time[rows])
        return model.score(past.select(rows), Queries(*about, queries.candidates[rows, columns]))

    grid = pair_blocks(model, queries.candidates.shape)
    if len(grid) == len(grid[0]) == 1:
        return model.score(past, queries)
    return torch.cat([torch.cat([score(*block) for block in line], 1) for line in grid])


def score_triples(
    model: Model, past: History, time: Tensor, triples: Tensor, same_source: bool
) -> Tensor:
    """[B, C]. A negative with a source of its own is asked as a row of its own."""
    src, rel, dst = model.graph.unpack(triples)
    if same_source:
        return score_in_blocks(model, past, Queries(src[:, 0], rel[:, 0], time, dst))
    row = torch.arange(dst.numel(), device=dst.device) // dst.shape[1]
    queries = Queries(src.flatten(), rel.flatten(), time[row], dst.reshape(-1, 1))
    return score_in_blocks(model, past.select(row), queries).view(dst.shape)


class Scorer(ABC):
    """Scores rows in any number of steps, then gives the ranks."""

    time: np.ndarray  # of each row, on the host
    rows_per_step: int

    @abstractmethod
    def score(self, rows: Rows) -> None: ...

    @abstractmethod
    def ranked(self) -> Ranked: ...


class SampledScorer(Scorer):
    """A row is a fact. Shapes are fixed, so its steps can be captured."""

    def __init__(self, model: Model, past_at: PastAt, facts: Facts, candidates: Candidates) -> None:
        self._model, self._past_at = model, past_at
        self._facts, self._candidates = facts, candidates
        size, columns = candidates.triples.shape
        self.time = facts.time.cpu().numpy()
        self.rows_per_step = max(1, PAIRS_PER_CALL // 16 // columns)
        # Float64 keeps apart whatever the model does. The extra row takes what padding writes.
        self._scores = facts.time.new_zeros((size + 1, columns), dtype=torch.float64)

    def score(self, rows: Rows) -> None:
        time = self._facts.time[rows.ids]
        past = self._past_at(time, rows.fixed_shapes)
        triples, same_source = self._candidates.triples[rows.ids], self._candidates.same_source
        scores = score_triples(self._model, past, time, triples, same_source)
        self._scores.index_copy_(0, rows.ids.where(rows.valid, len(self.time)), scores.double())

    def ranked(self) -> Ranked:
        scores, candidates = require_finite(self._scores[:-1]), self._candidates
        answer = candidates.answer[:, None]
        own = scores.gather(1, answer)[:, 0]
        column = torch.arange(scores.shape[1] - 1, device=scores.device)
        others = scores.where(candidates.rival, torch.nan).gather(1, column + (column >= answer))
        return Ranked({"time-aware": count_dense(scores, own, candidates.rival)}, own, others)


class AllNodesScorer(Scorer):
    """A row is a distinct (time, src, rel), scored once for all the facts that answer it."""

    def __init__(
        self,
        model: Model,
        past_at: PastAt,
        index: EventIndex,
        facts: Facts,
        filters: Sequence[Filter],
    ) -> None:
        self._model, self._past_at, self._index, self._facts = model, past_at, index, facts
        self._group, self._order = facts.groups(facts.subjects(index.graph)).sort(stable=True)
        self._starts = torch.searchsorted(
            self._group, torch.arange(int(self._group[-1]) + 2, device=index.device)
        )
        self._leader = self._order[self._starts[:-1]]  # one fact of each row
        self.time = facts.time[self._leader].cpu().numpy()
        nothing = facts.time[:0]
        self._counts = model.tally(past_at(nothing, False), nothing, nothing, nothing) is not None
        cost = 1 if self._counts and "static" not in filters else index.graph.destinations
        self.rows_per_step = max(64 if self._counts else 1, PAIRS_PER_CALL // cost)
        self._ranked = Ranked(
            {name: facts.time.new_zeros((3, len(facts))) for name in filters},
            facts.time.new_zeros(len(facts), dtype=torch.float64),
            facts.time.new_zeros((len(facts), 0), dtype=torch.float64),
        )

    def score(self, rows: Rows) -> None:
        graph, facts, leader = self._index.graph, self._facts, self._leader[rows.ids]
        src, rel, time = facts.src[leader], facts.rel[leader], facts.time[leader]
        past = self._past_at(time, False)
        row, position = expand_ranges(self._starts[rows.ids], self._starts[rows.ids + 1])
        fact = self._order[position]

        def ask(asked: Tensor | slice, candidates: Tensor) -> Tensor:
            queries = Queries(src[asked], rel[asked], time[asked], candidates)
            return require_finite(
                score_in_blocks(self._model, past.select(asked), queries)
            ).double()

        if tally := self._model.tally(past, src, rel, time):

            def scores_of(asked: Tensor, dst: Tensor) -> Tensor:
                return ask(asked, dst[:, None])[:, 0]

            own = scores_of(row, facts.dst[fact])
            rest = torch.full_like(src, graph.destinations).index_add_(0, tally.row, -tally.count)
            everyone = count_listed(
                torch.cat([tally.row, torch.arange(len(src), device=src.device)]),
                require_finite(
                    torch.cat(
                        [tally.score, torch.full_like(src, tally.default, dtype=tally.score.dtype)]
                    )
                ).double(),
                torch.cat([tally.count, rest]),
                row,
                own,
            )
        else:
            nodes = torch.arange(graph.first_destination, graph.nodes, device=src.device)
            dense = ask(slice(None), nodes.expand(len(src), -1))

            def scores_of(asked: Tensor, dst: Tensor) -> Tensor:
                return dense[asked, dst - graph.first_destination]

            own, block = scores_of(row, facts.dst[fact]), max(1, 16 * PAIRS_PER_CALL // len(nodes))
            pieces = zip(row.split(block), own.split(block), strict=True)
            everyone = torch.cat([count_dense(dense[part], mine) for part, mine in pieces], 1)

        self._ranked.score[fact] = own
        for name, counts in self._ranked.counts.items():
            if name == "raw":  # only the answer itself is no rival
                counts[:, fact] = everyone - everyone.new_tensor([[0], [1], [1]])
                continue
            if name == "static":
                base = (src * graph.relations + rel) * graph.nodes
                bounds = torch.searchsorted(
                    self._index.triples, torch.stack([base, base + graph.nodes])
                )
                owner, listed = expand_ranges(*bounds)
                true = self._index.triples[listed] % graph.nodes
            else:
                keys = (row * graph.nodes + facts.dst[fact]).unique()
                owner, true = keys // graph.nodes, keys % graph.nodes
            removed = count_listed(owner, scores_of(owner, true), torch.ones_like(owner), row, own)
            counts[:, fact] = everyone - removed

    def ranked(self) -> Ranked:
        if any((counts < 0).any() for counts in self._ranked.counts.values()):
            raise ValueError("the model's tally disagrees with its scores")
        return self._ranked
