"""Models without weights."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History
from tgsweep.graph.occurrences import Criterion, HeuristicRank, Scope
from tgsweep.graph.queries import Queries, Revealed, Shortlist, Tally
from tgsweep.graph.tensors import run_numbers, run_starts, take
from tgsweep.models.base import Model
from tgsweep.models.configs import HEURISTICS, EdgeBankConfig, PopTrackConfig, RecencyConfig

_EXACT = 2**53  # whole numbers in a float64
_EVENTS_PER_DECAY = 200
_NEVER = -1e12  # below any log popularity, and finite


class Random(Model):
    """A baseline that ties every candidate, which the expected tie rule puts at exactly chance."""

    scale = "probability"
    capturable = True

    def score(self, past: History, queries: Queries) -> Tensor:
        return torch.full_like(queries.candidates, 0.5, dtype=torch.float32)

    def tally(self, past: History, src: Tensor, rel: Tensor, time: Tensor) -> Tally:
        return Tally(row=src[:0], score=src[:0].float(), count=src[:0], default=0.5)


class EdgeBank(Model):
    """EdgeBank (Poursafaei et al., 2022) scores 1 for a (src, dst) that has occurred, else 0.

    It ignores relations, as TGB's does on knowledge graphs, unless `relations` is set.
    A window ends where the history does, so it stops moving under frozen history. `tally` counts a
    source's partners, so the cost of ranking all nodes does not grow with their number.
    """

    scale = "probability"
    capturable = True
    config: EdgeBankConfig

    def __init__(self, config: EdgeBankConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph)
        self.within: int | None = None  # ticks

    def fit(self, training: Revealed) -> None:
        if self.config.window is not None:
            duration = int(training.time[-1] - training.time[0])
            self.within = max(1, round(self.config.window * duration))

    def get_extra_state(self) -> int | None:
        return self.within

    def set_extra_state(self, state: int | None) -> None:
        self.within = state

    def score(self, past: History, queries: Queries) -> Tensor:
        past, rel = self._remembered(past, queries.rel)
        src = queries.src[:, None]
        return past.has_met(src, rel[:, None], queries.candidates, self.within).float()

    def tally(self, past: History, src: Tensor, rel: Tensor, time: Tensor) -> Tally:
        past, rel = self._remembered(past, rel)
        row = torch.arange(len(src), device=src.device)
        return Tally(row, torch.ones_like(row).float(), past.partner_count(src, rel, self.within))

    def _remembered(self, past: History, rel: Tensor) -> tuple[History, Tensor]:
        if self.config.relations:
            return past, rel
        return past.without_relations(), torch.zeros_like(rel)


class EdgeBankRX(EdgeBank):
    """EdgeBank-RX (Özdemir et al., arXiv:2607.09232) remembers each pair with its relation."""


class Recency(Model):
    """A ranking by local and global recency and popularity, each breaking the earlier ones' ties
    (Cornell et al., 2025). Local means the same source and relation; global, the same relation.

    Departure: where validation favours it, local events count in either direction.
    """

    config: RecencyConfig
    floats_per_pair = 64
    either: Tensor  # [R] bool: whether a relation's events count in either direction

    def __init__(self, config: RecencyConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph)
        self._order = [HEURISTICS[name] for name in config.order.split("-")]
        either = torch.full((graph.relations,), config.direction == "either")
        self.register_buffer("either", either, persistent=config.direction == "select")

    def tune(self, validate: Callable[[], Tensor]) -> None:
        """Relations do not interact, so one pass tries a direction for all of them."""
        two_way = self.graph.first_destination == 0  # a bipartite graph has no reverse events
        if self.config.direction == "select" and two_way and "local" in dict(self._order):
            self.either.fill_(False)
            outgoing = validate()
            self.either.fill_(True)
            self.either.copy_(validate() > outgoing)  # so `outgoing` on a tie, or without queries

    def score(self, past: History, queries: Queries) -> Tensor:
        return self._score(past, queries.src, queries.rel, queries.candidates)

    @property
    def lists(self) -> bool:
        """Whether a node that the source has not met keeps its score until its next event. In other
        orders, every event rescales all scores."""
        leading = next((by for scope, by in self._order if scope == "global"), "recency")
        steady = self._order[0][0] == "local" and leading == "recency"
        return steady and type(self).score is Recency.score

    def shortlists(self, past: History, src: Tensor, rel: Tensor) -> Iterator[Shortlist]:
        """Queries that are close in a relation's events share the first one's scores of strangers.
        Each lists its source's partners, and the destinations of the events since."""
        seen = past.facts().relation_span(rel)[0]
        order = (rel * (int(seen.max()) + 1) + seen).argsort(stable=True)
        # This many events balance the cost of a table against that of the lists.
        block = (take(rel, order), take(seen, order) // math.isqrt(self.graph.destinations))
        table = torch.empty_like(order).index_copy_(0, order, run_numbers(*block))
        leaders, most = order[run_starts(*block)], self.rows_per_call()
        for start in range(0, len(leaders), most):
            rows = ((table >= start) & (table < start + most)).nonzero()[:, 0]
            own, first = take(table, rows) - start, leaders[start : start + most]
            since = take(seen, rows) - take(take(seen, first), own)
            cell, value = self._listed(past.select(rows), take(src, rows), take(rel, rows), since)
            tables = self._strangers(past.select(first), take(rel, first))
            yield Shortlist(rows, cell, value, tables, own, torch.zeros_like(own), Tensor.double)

    def _listed(
        self, past: History, src: Tensor, rel: Tensor, since: Tensor
    ) -> tuple[Tensor, Tensor]:
        facts, nodes = past.facts(), self.graph.nodes
        found = [facts.latest_of_relation(rel, since), facts.links(src, rel, None, last_only=True)]
        if self.either.any():
            found.append(facts.links(src, self.graph.inverse(rel), None, last_only=True))
        spare = src.new_full((1,), nodes - 1)  # a shortlist must not be empty
        cell = torch.cat([spare, *(each.owner * nodes + each.dst for each in found)]).unique()
        row, dst = cell // nodes, cell[:, None] % nodes
        return cell, self._score(past.select(row), take(src, row), take(rel, row), dst)[:, 0]

    def _strangers(self, past: History, rel: Tensor) -> Tensor:  # [Q, destinations]
        """Scores every destination for a source that has met none: by the global heuristics."""
        dst = torch.arange(self.graph.first_destination, self.graph.nodes, device=rel.device)
        order = [each for each in self._order if each[0] == "global"]
        return self._score(past, torch.zeros_like(rel), rel, dst.expand(len(rel), -1), order)

    def _score(
        self,
        past: History,
        src: Tensor,
        rel: Tensor,
        dst: Tensor,  # [Q, C]
        order: list[tuple[Scope, Criterion]] | None = None,
    ) -> Tensor:
        """Numbers the cells of a grid of local by global ranks. Each heuristic slices the remaining
        grid along its scope's axis, and a candidate scores the cells in the slices below its own.
        One digit for each heuristic would need numbers up to E**4; the grid needs E**2."""
        order = self._order if order is None else order
        asked, firsts = (src[:, None], rel[:, None], dst), dict(reversed(order))
        places = {scope: self._rank(past, scope, by, *asked) for scope, by in firsts.items()}
        left = {scope: place.total for scope, place in places.items()}
        if math.prod(int(total.max()) for total in left.values()) > _EXACT:
            raise ValueError(
                f"the order {self.config.order} cannot be scored exactly on this many events; "
                "put LR before LP and GR before GP, or use one scope only"
            )
        score = torch.zeros_like(dst)
        for scope, criterion in order:
            place, leads = places[scope], criterion == firsts[scope]
            del left[scope]
            below = place.start if leads else place.offset
            score += math.prod(left.values(), start=below)
            if leads:
                left[scope] = place.width
        return score.double()

    def _rank(
        self, past: History, scope: Scope, first: Criterion, src: Tensor, rel: Tensor, dst: Tensor
    ) -> HeuristicRank:
        either = take(self.either, rel)
        if scope == "global" or not either.any():
            return past.heuristic_rank(scope, first, src, rel, dst)
        mutual = past.mutual_rank(first, src, rel, dst)
        if either.all():
            return mutual
        outgoing = past.heuristic_rank(scope, first, src, rel, dst)
        return HeuristicRank(*(a.where(either, b) for a, b in zip(mutual, outgoing, strict=True)))


class PopTrack(Model):
    """PopTrack (Daniluk and Dąbrowski, 2023) scores a destination's decayed count in the relation.

    Departures: a query sees the earlier events of its own batch too; a timestamp is never split
    between batches; and the score is a logarithm, so that old counts do not underflow into ties.
    """

    config: PopTrackConfig
    floats_per_pair = 32

    def score(self, past: History, queries: Queries) -> Tensor:
        rate = -math.log(self.config.decay) / _EVENTS_PER_DECAY
        rel, every = queries.rel[:, None], self.config.decay_every
        return past.log_popularity(rel, queries.candidates, rate, every).clamp(min=_NEVER)
