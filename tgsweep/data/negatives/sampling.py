"""Drawing negatives: once for evaluation, and afresh for every training epoch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from tgsweep.data.dataset import Ragged
from tgsweep.data.negatives.pools import Facts, Pool, historical_pool, random_pool
from tgsweep.data.sampling_config import Negatives
from tgsweep.graph.events import GraphInfo, Span
from tgsweep.graph.hashing import keyed_hash
from tgsweep.graph.index import EventIndex
from tgsweep.graph.tensors import as_tensor, find, take

# The first key of each kind of draw, so that no two kinds share random numbers.
_TRAINING, _RANDOM, _HISTORICAL = range(3)
_BLOCK = 2**22  # negatives drawn at a time, which bounds the temporaries

Draw = tuple[Tensor, Tensor]  # negative triples [B, count], and which of them are valid


@dataclass(frozen=True)
class Candidates:
    """Each fact's triple among its negatives, sorted so that no position reveals the answer."""

    triples: Tensor  # [Q, C]
    rival: Tensor  # [Q, C]; False for the answer and for filler in a short row
    answer: Tensor  # [Q], a column
    same_source: bool  # whether a row's triples differ only in their destination

    @classmethod
    def mix(cls, truth: Tensor, negatives: Tensor, valid: Tensor, same_source: bool) -> Self:
        triples, order = torch.cat([truth[:, None], negatives], 1).sort(dim=1, stable=True)
        rival = torch.nn.functional.pad(valid, (1, 0)).gather(1, order)
        return cls(triples, rival, order.argmin(1), same_source)

    @classmethod
    def in_blocks(cls, block: Callable[[Tensor], Self], size: int, count: int) -> Self:
        """Joins the blocks of `size` rows with `count` negatives each, holding one at a time."""
        triples = torch.empty(size, 1 + count, dtype=torch.int64)
        rival, answer = torch.empty_like(triples, dtype=torch.bool), triples.new_empty(size)
        for rows in torch.arange(size).split(max(1, _BLOCK // count)):
            part = block(rows)
            triples[rows], rival[rows], answer[rows] = part.triples, part.rival, part.answer
        return cls(triples, rival, answer, part.same_source)

    def select(self, rows: Tensor) -> Self:
        return type(self)(self.triples[rows], self.rival[rows], self.answer[rows], self.same_source)


class TrainingNegatives:
    """A sampler of training negatives. It draws with replacement, from training nodes only."""

    def __init__(
        self, index: EventIndex, span: Span, historical: bool, both: bool, strict: bool = True
    ) -> None:
        """Without `strict`, a negative is any training destination, true or not, as in DyGLib."""
        graph, facts = index.graph, Facts.of(index, span)
        seen = torch.cat([facts.src, facts.dst]).unique()
        sources = seen[seen < (graph.first_destination or graph.nodes)]
        destinations = seen[seen >= graph.first_destination] if strict else facts.dst.unique()
        self._truth = facts.triples(graph)
        self._random = random_pool(graph, facts, both, sources, destinations, checked=strict)
        self._historical = historical_pool(index, facts, both) if historical else None
        self.same_source = not both

    def draw(self, rows: Tensor, count: int, seed: int, epoch: Tensor) -> Candidates:
        negatives = self.negatives(rows, count, seed, epoch)
        return Candidates.mix(self._truth[rows], *negatives, self.same_source)

    def negatives(self, rows: Tensor, count: int, seed: int, epoch: Tensor) -> Draw:
        column = torch.arange(count, device=rows.device)
        noise = keyed_hash(epoch, _TRAINING, seed, rows[:, None] * count + column)  # [B, count]

        def from_pool(pool: Pool) -> Draw:
            free = pool.free[rows, None]
            return pool.triples(rows, noise % free.clamp(min=1)), (free > 0).expand_as(noise)

        triples, valid = from_pool(self._random)
        if self._historical:
            hard, available = from_pool(self._historical)
            triples, valid = hard.where(available, triples), valid | available
        return triples, valid


def draw_for_evaluation(
    index: EventIndex, facts: Facts, settings: Negatives, train_stop: int
) -> tuple[Candidates, float]:
    """Draw distinct negatives. Also return the share that is random as its pool was short."""
    graph, both = index.graph, settings.replace == "both"
    sources = torch.arange(graph.first_destination or graph.nodes)
    destinations = torch.arange(graph.first_destination, graph.nodes)
    anything = random_pool(graph, facts, both, sources, destinations)
    since = {"historical": 0, "inductive": train_stop}.get(settings.sampler)
    hard = None if since is None else historical_pool(index, facts, both, since)
    count = min(settings.count, max(1, int(anything.free.max())))
    # A row's draws depend on its timestamp and its place in that timestamp, not on the split.
    place = torch.arange(len(facts)) - torch.searchsorted(facts.time, facts.time)
    moment = torch.searchsorted(index.time.unique_consecutive(), facts.time)  # which has no unit
    key = keyed_hash(moment, place, settings.seed)

    truth, filled = facts.triples(graph), []
    filler = facts.subjects(graph) * graph.nodes + graph.first_destination

    def block(rows: Tensor) -> Candidates:
        triples, valid, random = draw_rows(anything, hard, rows, count, key[rows])
        filled.append(int(random.sum()))
        if not both:  # filler from an empty pool may belong to another source
            triples = triples.where(valid, filler[rows, None])
        return Candidates.mix(truth[rows], triples, valid, not both)

    candidates = Candidates.in_blocks(block, len(facts), count)
    return candidates, sum(filled) / max(1, int(candidates.rival.count_nonzero()))


def draw_rows(
    anything: Pool, hard: Pool | None, rows: Tensor, count: int, key: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Draw distinct triples [B, count], with masks: valid, and filling in for a short `hard`."""
    triples, valid = _draw_distinct(anything, rows, count, keyed_hash(key, _RANDOM))
    if hard is None:
        return triples, valid, torch.zeros_like(valid)
    first, found = _draw_distinct(hard, rows, count, keyed_hash(key, _HISTORICAL))
    chosen = first.where(found, -1).sort(1).values
    at = torch.searchsorted(chosen, triples).clamp(max=count - 1)
    usable = torch.cat([found, valid & (chosen.gather(1, at) != triples)], 1)
    order = usable.byte().argsort(dim=1, descending=True, stable=True)[:, :count]
    valid = usable.gather(1, order)
    return torch.cat([first, triples], 1).gather(1, order), valid, valid & ~found


def from_given(graph: GraphInfo, facts: Facts, given: Ragged, rows: Span) -> Candidates:
    """Build candidates from the dataset's own negatives, less any that are true at their time."""
    offsets, values = as_tensor(given.offsets)[rows.start : rows.stop + 1], as_tensor(given.values)
    column = torch.arange(max(1, int(offsets.diff().max())))
    subject, truth = facts.subjects(graph) * graph.nodes, facts.triples(graph)
    group = facts.groups(subject) * graph.nodes
    true = (group + facts.dst).unique()

    def block(at: Tensor) -> Candidates:
        position = offsets[at, None] + column
        listed = position < offsets[at + 1, None]
        dst = take(values, position * listed).where(listed, graph.first_destination)
        valid = listed & ~find(true, group[at, None] + dst)[1]
        return Candidates.mix(truth[at], subject[at, None] + dst, valid, same_source=True)

    return Candidates.in_blocks(block, len(facts), len(column))


def _draw_distinct(pool: Pool, rows: Tensor, count: int, key: Tensor) -> Draw:
    """Sample uniformly without replacement, in random order. A short pool is taken whole."""
    free, column = pool.free[rows, None], torch.arange(count)
    draws = torch.empty(len(rows), count, dtype=torch.int64)
    small = free[:, 0] <= 4 * count
    if small.any():  # repeats would be frequent, so shuffle the whole pool
        item = torch.arange(max(count, int(free[small].max())))
        noise = keyed_hash(key[small, None], item).where(item < free[small], -1)
        draws[small] = noise.topk(count).indices
    pending, attempt = (~small).nonzero()[:, 0], 0
    redo = torch.ones(len(pending), count, dtype=torch.bool)
    while len(pending):
        fresh = keyed_hash(key[pending, None], attempt, column) % free[pending]
        draws[pending] = block = fresh.where(redo, draws[pending])
        ordered, order = block.sort(dim=1, stable=True)
        repeat = torch.nn.functional.pad(ordered.diff() == 0, (1, 0))
        redo = torch.empty_like(repeat).scatter_(1, order, repeat)
        pending, redo, attempt = pending[redo.any(1)], redo[redo.any(1)], attempt + 1
    return pool.triples(rows, draws), column < free
