"""Models without weights."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History
from tgsweep.graph.occurrences import Criterion, HeuristicRank, Scope
from tgsweep.graph.queries import Queries, Revealed, Tally
from tgsweep.graph.tensors import take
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
    lists_partners = True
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
        asked = (queries.src[:, None], queries.rel[:, None], queries.candidates)
        return self._score(self._places(past, *asked))

    def tally(self, past: History, src: Tensor, rel: Tensor, time: Tensor) -> Tally:
        """Counts all destinations as if the source had met none, and corrects for its partners."""
        row, dst = self._partners(past, src, rel)
        places = self._places(past.select(row), take(src, row), take(rel, row), dst)
        own, as_stranger = self._score(places), dict(places)
        if "local" in places:
            nothing = torch.zeros_like(row)
            as_stranger["local"] = HeuristicRank(
                nothing, nothing + 1, nothing, places["local"].total
            )
        scores, ones = torch.cat([own, self._score(as_stranger)]), torch.ones_like(row)

        def base(row: Tensor, dst: Tensor) -> Tensor:
            return self._among_strangers(past.select(row), take(src, row), take(rel, row), dst)

        return Tally(row.repeat(2), scores, torch.cat([ones, -ones]), base=base)

    def _partners(self, past: History, src: Tensor, rel: Tensor) -> tuple[Tensor, Tensor]:
        """Lists as (row, node) at least the destinations for which a local heuristic counts."""
        if "local" not in dict(self._order):
            return src[:0], src[:0]
        row, node = past.all_partners(src)
        kept = (node >= self.graph.first_destination).nonzero()[:, 0]
        return take(row, kept), take(node, kept)

    def _among_strangers(self, past: History, src: Tensor, rel: Tensor, dst: Tensor) -> Tensor:
        """Counts the destinations that would score above `dst` and the same, as [2, Q], if the
        source had met none of them. A partner wins the ties at the first local heuristic."""
        scopes, firsts = [scope for scope, _ in self._order], dict(reversed(self._order))
        met = torch.zeros_like(dst, dtype=torch.bool)
        if "local" in firsts:
            met = self._rank(past, "local", firsts["local"], src, rel, dst).start > 0
        # The number of global heuristics that can put a stranger above `dst`.
        deciding = torch.where(met, [*scopes, "local"].index("local"), scopes.count("global"))
        above, tied = torch.zeros_like(dst), torch.full_like(dst, self.graph.destinations)
        if "global" in firsts:
            above, tied = past.heuristic_standing(firsts["global"], rel, dst, deciding == 2)
        return torch.stack([above * (deciding > 0), tied * ~met])

    def _places(
        self, past: History, src: Tensor, rel: Tensor, dst: Tensor
    ) -> dict[Scope, HeuristicRank]:
        firsts = dict(reversed(self._order))
        return {scope: self._rank(past, scope, by, src, rel, dst) for scope, by in firsts.items()}

    def _score(self, places: dict[Scope, HeuristicRank]) -> Tensor:
        """Numbers the cells of a grid of local by global ranks. Each heuristic slices the remaining
        grid along its scope's axis, and a candidate scores the cells in the slices below its own.
        One digit for each heuristic would need numbers up to E**4; the grid needs E**2."""
        firsts = dict(reversed(self._order))
        left = {scope: place.total for scope, place in places.items()}
        if math.prod(int(total.max()) for total in left.values() if total.numel()) > _EXACT:
            raise ValueError(
                f"the order {self.config.order} cannot be scored exactly on this many events; "
                "put LR before LP and GR before GP, or use one scope only"
            )
        score = torch.zeros_like(next(iter(places.values())).start)
        for scope, criterion in self._order:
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
        asked = (queries.rel[:, None], queries.candidates)
        return past.log_popularity(*asked, *self._decay).clamp(min=_NEVER)

    def tally(self, past: History, src: Tensor, rel: Tensor, time: Tensor) -> Tally:
        def base(row: Tensor, dst: Tensor) -> Tensor:
            return past.select(row).popularity_standing(take(rel, row), dst, *self._decay)

        return Tally(src[:0], src[:0].double(), src[:0], base=base)

    @property
    def _decay(self) -> tuple[float, int]:
        return -math.log(self.config.decay) / _EVENTS_PER_DECAY, self.config.decay_every
