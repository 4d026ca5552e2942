"""Ranking against all nodes: by scoring each, by a heuristic's count, or from a shortlist."""

from collections.abc import Callable, Sequence
from itertools import pairwise, starmap

import torch
from torch import Tensor

from tgsweep.data.negatives.pools import Facts
from tgsweep.evaluation.protocol import Filter
from tgsweep.evaluation.ranks import count_dense, count_listed, require_finite
from tgsweep.evaluation.scorers import PastAt, Ranked, Scorer, score_in_blocks
from tgsweep.evaluation.steps import Rows
from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History
from tgsweep.graph.index import EventIndex
from tgsweep.graph.queries import Queries, Shortlist, Tally
from tgsweep.graph.tensors import count_leading, expand_ranges, find, take
from tgsweep.models.base import SCORES_PER_CALL, Model

_LISTED_ROWS = 4096  # in a step
_LISTED_CONTACTS = 2**22  # in a tally


class _StepScores:
    """A model's scores of every destination, for the rows of one step."""

    def __init__(self, model: Model, past: History, src: Tensor, rel: Tensor, time: Tensor) -> None:
        self._model, self._past, self._asked = model, past, (src, rel, time)
        self._tally = model.tally(past, src, rel, time) if model.tallies else None
        if self._tally is None:
            nodes = torch.arange(
                model.graph.first_destination, model.graph.nodes, device=src.device
            )
            self._dense = self._ask(slice(None), nodes.expand(len(src), -1))

    def of(self, row: Tensor, dst: Tensor) -> Tensor:
        if self._tally is None:
            return self._dense[row, dst - self._model.graph.first_destination].double()
        return self._ask(row, dst[:, None])[:, 0].double()

    def count(self, row: Tensor, dst: Tensor, own: Tensor) -> Tensor:  # [3, Q]
        """Counts the destinations of each row that score above `dst`, the same, and in all."""
        width, tally = self._model.graph.destinations, self._tally
        if tally is None:
            block, own = max(1, SCORES_PER_CALL // width), own.to(self._dense.dtype)
            parts = zip(row.split(block), own.split(block), strict=True)
            return torch.cat([count_dense(take(self._dense, at), mine) for at, mine in parts], 1)
        counts = _count_tally(tally, row, own)
        if tally.shared:
            counts += _count_tally(tally.shared[1], take(tally.shared[0], row), own)
        if tally.base:
            return counts + torch.cat([tally.base(row, dst), torch.full_like(row, width)[None]])
        default = require_finite(tally.score.new_full((1,), tally.default)).double()
        rest = width - counts[2]
        return counts + torch.stack([rest * (default > own), rest * (default == own), rest])

    def _ask(self, rows: Tensor | slice, candidates: Tensor) -> Tensor:
        src, rel, time = (column[rows] for column in self._asked)
        queries = Queries(src, rel, time, candidates)
        scores = require_finite(score_in_blocks(self._model, self._past.select(rows), queries))
        return scores if scores.dtype == torch.float32 else scores.double()


class _ListedScores:
    """A model's scores of every destination, from a shortlist, at a cost for each row that hardly
    grows with the number of nodes."""

    def __init__(self, listed: Shortlist, graph: GraphInfo) -> None:
        self._listed, self._graph = listed, graph
        self._scores = require_finite(listed.link(listed.value)).double()

    def of(self, row: Tensor, dst: Tensor) -> Tensor:
        place, found = find(self._listed.cell, row * self._graph.nodes + dst)
        return take(self._scores, place).where(found, self._unlisted(row, dst))

    def count(self, row: Tensor, dst: Tensor, own: Tensor) -> Tensor:  # [3, Q]
        graph, cell = self._graph, self._listed.cell
        ordered = require_finite(self._listed.tables).sort().values
        below, up_to = (self._bisect(ordered, row, own, test) for test in (torch.lt, torch.le))
        everyone = torch.full_like(row, graph.destinations)
        as_unlisted = torch.stack([everyone - up_to, up_to - below, everyone])
        kept = (cell % graph.nodes >= graph.first_destination).nonzero()[:, 0]
        owner, node = take(cell, kept) // graph.nodes, take(cell, kept) % graph.nodes
        right, wrong = (
            count_listed(owner, scores, torch.ones_like(owner), row, own)
            for scores in (take(self._scores, kept), self._unlisted(owner, node))
        )
        return as_unlisted + right - wrong

    def _unlisted(self, row: Tensor, dst: Tensor) -> Tensor:
        return self._read(self._listed.tables, row, dst - self._graph.first_destination)

    def _read(self, tables: Tensor, row: Tensor, column: Tensor) -> Tensor:
        value = take(tables.flatten(), take(self._listed.table, row) * tables.shape[1] + column)
        return require_finite(self._listed.link(value + take(self._listed.shift, row))).double()

    def _bisect(
        self, ordered: Tensor, row: Tensor, own: Tensor, test: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        """How many of each row's table pass the test. Scores are compared, not the tables' values,
        since rounding can make two scores tie."""
        return count_leading(
            lambda at: test(self._read(ordered, row, at), own), ordered.shape[1], row
        )


def _count_tally(tally: Tally, row: Tensor, own: Tensor) -> Tensor:
    return count_listed(tally.row, require_finite(tally.score).double(), tally.count, row, own)


class AllNodesScorer(Scorer):
    """Ranks each answer among all nodes. A row is a distinct (time, src, rel), which is scored once
    for all the facts that answer it."""

    def __init__(
        self,
        model: Model,
        past_at: PastAt,
        index: EventIndex,
        facts: Facts,
        filters: Sequence[Filter],
    ) -> None:
        self._model, self._past_at, self._index, self._facts = model, past_at, index, facts
        apart = torch.arange(len(facts), device=index.device)  # repeats change such a model's batch
        rows = apart if model.sees_batch else facts.groups(facts.subjects(index.graph))
        group, self._order = rows.sort(stable=True)
        self._starts = torch.searchsorted(
            group, torch.arange(int(group[-1]) + 2, device=index.device)
        )
        self._leader = self._order[self._starts[:-1]]  # one fact of each row
        self.time = facts.time[self._leader].cpu().numpy()
        self.rows_per_step = model.rows_per_call()
        if model.tallies or model.lists:
            # The static filter lists a row's true answers, which may be many.
            most = SCORES_PER_CALL if model.tallies else _LISTED_ROWS
            self.rows_per_step = max(self.rows_per_step, 256) if "static" in filters else most
        self._ranked = Ranked(
            {name: facts.time.new_zeros((3, len(facts))) for name in filters},
            facts.time.new_zeros(len(facts), dtype=torch.float64),
            facts.time.new_zeros((len(facts), 0), dtype=torch.float64),
        )

    def score(self, rows: Rows) -> None:
        model, facts, leader = self._model, self._facts, self._leader[rows.ids]
        src, rel, time = facts.src[leader], facts.rel[leader], facts.time[leader]
        past = self._past_at(time, False)
        if not model.lists:
            for part in self._parts(past, src):
                scores = _StepScores(model, past.select(part), src[part], rel[part], time[part])
                self._rank(rows.ids[part], src[part], rel[part], scores)
            return
        for listed in model.shortlists(past, src, rel):
            at = listed.rows
            self._rank(rows.ids[at], src[at], rel[at], _ListedScores(listed, model.graph))

    def ranked(self) -> Ranked:
        if any((counts < 0).any() for counts in self._ranked.counts.values()):
            raise ValueError("the model's tally disagrees with its scores")
        return self._ranked

    def _parts(self, past: History, src: Tensor) -> list[slice]:
        """Divides a step's rows so that the hubs among them do not fill the memory."""
        if not self._model.lists_partners:
            return [slice(None)]
        part = past.contact_count(src).cumsum(0) // _LISTED_CONTACTS
        stops = part.unique_consecutive(return_counts=True)[1].cumsum(0).tolist()
        return list(starmap(slice, pairwise([0, *stops])))

    def _rank(
        self, ids: Tensor, src: Tensor, rel: Tensor, scores: _StepScores | _ListedScores
    ) -> None:
        facts = self._facts
        row, position = expand_ranges(self._starts[ids], self._starts[ids + 1])
        fact = self._order[position]
        self._ranked.score[fact] = own = scores.of(row, facts.dst[fact])
        everyone = scores.count(row, facts.dst[fact], own)
        for name, counts in self._ranked.counts.items():
            if name == "raw":  # only the answer itself is no rival
                removed = everyone.new_tensor([[0], [1], [1]])
            else:
                owner, true = (
                    self._ever_true(src, rel)
                    if name == "static"
                    else self._distinct(row, facts.dst[fact])
                )
                removed = count_listed(
                    owner, scores.of(owner, true), torch.ones_like(owner), row, own
                )
            counts[:, fact] = everyone - removed

    def _distinct(self, row: Tensor, dst: Tensor) -> tuple[Tensor, Tensor]:
        nodes = self._index.graph.nodes
        keys = (row * nodes + dst).unique()
        return keys // nodes, keys % nodes

    def _ever_true(self, src: Tensor, rel: Tensor) -> tuple[Tensor, Tensor]:
        graph, triples = self._index.graph, self._index.triples
        first = graph.triple(src, rel, torch.zeros_like(src))
        row, listed = expand_ranges(
            *torch.searchsorted(triples, torch.stack([first, first + graph.nodes]))
        )
        return row, triples[listed] % graph.nodes
