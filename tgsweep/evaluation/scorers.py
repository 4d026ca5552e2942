"""Scores an evaluation set's queries, in calls of bounded size."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import starmap
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgsweep.data.negatives.pools import Facts
from tgsweep.data.negatives.sampling import Candidates
from tgsweep.evaluation.protocol import Filter
from tgsweep.evaluation.ranks import count_dense, require_finite
from tgsweep.evaluation.steps import Rows
from tgsweep.graph.history import History
from tgsweep.graph.queries import Queries
from tgsweep.graph.tensors import concatenate
from tgsweep.models.base import Model

SAMPLED_PER_STEP = 2**14
_RANKED_AT_ONCE = 2**22  # scores, which bounds the temporaries

PastAt = Callable[[Tensor, bool], History]  # query times, fixed shapes


class Ranked(NamedTuple):
    """The scores of a split's answers, and how many rivals beat or tie with them."""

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
    def checked(seen: History, asked: Queries) -> Tensor:
        scores = model.score(seen, asked)
        if not isinstance(scores, Tensor) or scores.shape != asked.candidates.shape:
            found = list(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
            raise TypeError(
                "`score` must return a tensor shaped like `queries.candidates`, "
                f"{list(asked.candidates.shape)}, not {found}"
            )
        return scores

    def score(rows: slice, columns: slice) -> Tensor:
        about = (queries.src[rows], queries.rel[rows], queries.time[rows])
        return checked(past.select(rows), Queries(*about, queries.candidates[rows, columns]))

    grid = pair_blocks(model, queries.candidates.shape)
    if len(grid) == len(grid[0]) == 1:
        return checked(past, queries)
    rows, columns = queries.candidates.shape
    return concatenate((concatenate(starmap(score, line), columns, 1) for line in grid), rows)


def score_triples(
    model: Model, past: History, time: Tensor, triples: Tensor, same_source: bool
) -> Tensor:
    """Scores [B, C] packed triples. A negative with its own source becomes a query of its own."""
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
    """Ranks each fact among sampled negatives. Shapes are fixed, so steps can be captured."""

    def __init__(self, model: Model, past_at: PastAt, facts: Facts, candidates: Candidates) -> None:
        self._model, self._past_at = model, past_at
        self._facts, self._candidates = facts, candidates
        size, columns = candidates.triples.shape
        self.time = facts.time.cpu().numpy()
        self.rows_per_step = max(1, SAMPLED_PER_STEP // columns)
        # Float64 keeps apart whatever the model does. The extra row takes what padding writes.
        self._scores = facts.time.new_zeros((size + 1, columns), dtype=torch.float64)

    def score(self, rows: Rows) -> None:
        time = self._facts.time[rows.ids]
        past = self._past_at(time, rows.fixed_shapes)
        triples, same_source = self._candidates.triples[rows.ids], self._candidates.same_source
        scores = score_triples(self._model, past, time, triples, same_source)
        self._scores.index_copy_(0, rows.ids.where(rows.valid, len(self.time)), scores.double())

    @property
    def scores(self) -> Tensor:  # [Q, C]
        return self._scores[:-1]

    def ranked(self) -> Ranked:
        scores, candidates = require_finite(self.scores), self._candidates
        own = scores.gather(1, candidates.answer[:, None])[:, 0]
        column = torch.arange(scores.shape[1] - 1, device=scores.device)
        counts, others = (
            candidates.answer.new_empty(3, len(own)),
            own.new_empty(len(own), len(column)),
        )
        block = max(1, _RANKED_AT_ONCE // scores.shape[1])
        for rows in (slice(start, start + block) for start in range(0, len(own), block)):
            rival, answer = candidates.rival[rows], candidates.answer[rows, None]
            counts[:, rows] = count_dense(scores[rows], own[rows], rival)
            others[rows] = (
                scores[rows].where(rival, torch.nan).gather(1, column + (column >= answer))
            )
        return Ranked({"time-aware": counts}, own, others)
