"""The Recurrency Baseline (Gastinger et al., 2024): recurring facts, and frequent objects.

Departures: where a relation has one timestamp so far, its normaliser is 1, as in TGB, and not 0.
A selected alpha of 1 is tested as it is, and not as 0.99999. On a continuous stream, selection
counts time in typical gaps between events, and both grids grow with the length of the stream.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.fact_history import FactHistory
from tgsweep.graph.history import History
from tgsweep.graph.queries import Queries, Revealed, Tally
from tgsweep.graph.tensors import take
from tgsweep.models.base import Model
from tgsweep.models.layers.sharing import representatives
from tgsweep.models.tkg.configs import RecurrencyConfig

DECAYS = (0, 1e-4, 5e-4, 0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.5, 0.9, 1.0001)
ALPHAS = (0, 1e-5, 1e-4, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999, 0.9999, 0.99999, 1)


def grids(duration: float) -> tuple[list[float], list[float]]:
    """Returns the decays and alphas to try on a training period of `duration` units. They are the
    paper's up to 10,000. Each further power of ten needs slower decays, and so higher alphas, since
    the normaliser shrinks a recurrence in proportion to its half-life."""
    powers = range(5, math.ceil(math.log10(max(duration, 1))) + 1)
    decays = [digit / 10**power for power in powers for digit in (1, 5)]
    alphas = [1 - 0.1 / 10**power for power in powers]
    return sorted([*DECAYS, *decays]), sorted([*ALPHAS, *alphas])


class Recurrency(Model):
    """A mix of a fact's recurrence, read from one decayed counter, and its object's frequency."""

    config: RecurrencyConfig
    floats_per_pair = 256
    lists_partners = True
    decay: Tensor  # [2R] float64: halvings per unit
    alpha: Tensor  # [2R] float64
    unit: Tensor  # [] float64: steps in the unit of time

    def __init__(self, config: RecurrencyConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph)
        for name, value in (("decay", config.decay), ("alpha", config.alpha)):
            self.register_buffer(name, torch.full((graph.directions,), value, dtype=torch.float64))
        self.register_buffer("unit", torch.ones((), dtype=torch.float64))
        self._duration = 0.0  # of the training period, in units

    def fit(self, training: Revealed) -> None:
        """Takes the typical gap as the unit, since a step is only the clock's resolution. For
        snapshots that is their spacing, and for a stream the mean gap between its events."""
        gaps = training.time.unique_consecutive().diff() // self.graph.step
        if self.config.select and len(gaps):
            steps = int(gaps.sum())
            self.unit.fill_(max(1, int(gaps.median()), steps / len(training.time)))
            self._duration = steps / float(self.unit)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        state.setdefault(f"{prefix}unit", torch.ones_like(self.unit))  # 0.2.0 stored none
        super()._load_from_state_dict(state, prefix, *rest)

    def tune(self, validate: Callable[[], Tensor]) -> None:
        """Relations do not interact, so one pass tries a value for all of them."""

        def choose(setting: Tensor, options: list[float], otherwise: float) -> None:
            mrr = []
            for value in options:
                setting.fill_(value)
                mrr.append(validate())
            best = setting.new_tensor(options)[torch.stack(mrr).argmax(0)]
            setting.fill_(otherwise)[: len(best)] = best.where(~mrr[0].isnan(), otherwise)

        if self.config.select:
            decays, alphas = grids(self._duration)
            self.alpha.fill_(1)
            choose(self.decay, decays, self.config.decay)
            choose(self.alpha, alphas, self.config.alpha)

    def score(self, past: History, queries: Queries) -> Tensor:
        size, columns = queries.candidates.shape
        row = torch.arange(size, device=queries.src.device).repeat_interleave(columns)
        facts, asked = self._window(past, queries.time), (queries.src, queries.rel, queries.time)
        return self._score(facts, *asked, row, queries.candidates.flatten())[0].view(size, columns)

    def tally(self, past: History, src: Tensor, rel: Tensor, time: Tensor) -> Tally:
        """Counts the objects' frequencies once for all of a relation's queries at one time. A query
        differs from them only in its own subject's earlier objects."""
        facts = self._window(past, time)
        partners = facts.links(src, rel, None, last_only=True)
        own, usual = self._score(facts, src, rel, time, partners.owner, partners.dst)
        ones = torch.ones_like(partners.owner)
        if (take(self.alpha, rel) == 1).all():  # the frequencies have no weight
            return Tally(partners.owner, own, ones)
        moment = time.unique(return_inverse=True)[1]
        leader, group = representatives(rel * len(time) + moment, fixed_shapes=False)
        shared, kind = facts.select(leader), rel[leader]
        owner, count, nodes = shared.count_histogram(kind)
        total = shared.relation_span(kind)[0]
        frequent = self._mix(take(kind, owner), 0.0, count, take(total, owner))
        row, common = partners.owner.repeat(2), (group, Tally(owner, frequent, nodes))
        return Tally(row, torch.cat([own, usual]), torch.cat([ones, -ones]), shared=common)

    def _window(self, past: History, time: Tensor) -> FactHistory:
        facts, window = past.facts(), self.config.window
        return facts if window is None else facts.from_time(time - window * self.graph.step)

    def _score(
        self, facts: FactHistory, src: Tensor, rel: Tensor, time: Tensor, row: Tensor, dst: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Scores each (row, dst): as it is, and as if the subject had never met `dst`."""
        unit = self.unit * self.graph.step  # in ticks
        rates = self.decay * math.log(2) / unit  # per tick
        rate, (total, first, last) = take(rates, rel), facts.relation_span(rel)
        # Ages count from the relation's last fact, which cancels and keeps them from underflowing.
        series = (1 - (-rate * (last - first)).exp()) / ((rate * unit).exp() - 1)
        series = series.where(rate > 0, (last - first).double() / unit)
        scale = (1 / series).where(last > first, (-rate * (time - last).clamp(min=0)).exp())
        facts, src, rel, total = facts.select(row), *(take(each, row) for each in (src, rel, total))
        recurring = facts.decayed_count(src, rel, dst, tuple(rates.tolist()), take(last, row))
        count = facts.object_count(rel, dst)
        score = self._mix(rel, recurring * take(scale, row), count, total)
        return score, self._mix(rel, 0.0, count, total)

    def _mix(self, rel: Tensor, recurring: Tensor | float, count: Tensor, total: Tensor) -> Tensor:
        alpha = take(self.alpha, rel)
        return 1000 * (alpha * recurring + (1 - alpha) * (count.double() / total.clamp(min=1)))
