"""Models without weights."""

import math

import torch
from torch import Tensor

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History
from tgsweep.graph.queries import Queries, Revealed, Tally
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
    """EdgeBank (Poursafaei et al., 2022) scores 1 for a (src, rel, dst) that has occurred, else 0.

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
        src, rel = queries.src[:, None], queries.rel[:, None]
        return past.has_met(src, rel, queries.candidates, self.within).float()

    def tally(self, past: History, src: Tensor, rel: Tensor, time: Tensor) -> Tally:
        row = torch.arange(len(src), device=src.device)
        return Tally(row, torch.ones_like(row).float(), past.partner_count(src, rel, self.within))


class Recency(Model):
    """A ranking by local and global recency and popularity, each breaking the earlier ones' ties
    (Cornell et al., 2025). Local means the same source and relation; global, the same relation."""

    config: RecencyConfig
    floats_per_pair = 64

    def score(self, past: History, queries: Queries) -> Tensor:
        """Numbers the cells of a grid of local by global ranks. Each heuristic slices the remaining
        grid along its scope's axis, and a candidate scores the cells in the slices below its own.
        One digit for each heuristic would need numbers up to E**4; the grid needs E**2."""
        order = [HEURISTICS[name] for name in self.config.order.split("-")]
        asked = (queries.src[:, None], queries.rel[:, None], queries.candidates)
        firsts = dict(reversed(order))
        places = {scope: past.heuristic_rank(scope, by, *asked) for scope, by in firsts.items()}
        left = {scope: place.total for scope, place in places.items()}
        if math.prod(int(total.max()) for total in left.values()) > _EXACT:
            raise ValueError(
                f"the order {self.config.order} cannot be scored exactly on this many events; "
                "put LR before LP and GR before GP, or use one scope only"
            )
        score = torch.zeros_like(queries.candidates)
        for scope, criterion in order:
            place, leads = places[scope], criterion == firsts[scope]
            del left[scope]
            below = place.start if leads else place.offset
            score += math.prod(left.values(), start=below)
            if leads:
                left[scope] = place.width
        return score.double()


class PopTrack(Model):
    """PopTrack (Daniluk and Dąbrowski, 2023) scores a destination's decayed count in the relation.

    Departures: a count decays with each strictly later event, not once a batch; and the score is
    its logarithm, so that old counts do not underflow into ties.
    """

    config: PopTrackConfig
    floats_per_pair = 32

    def score(self, past: History, queries: Queries) -> Tensor:
        rate = -math.log(self.config.decay) / _EVENTS_PER_DECAY
        return past.log_popularity(queries.rel[:, None], queries.candidates, rate).clamp(min=_NEVER)
