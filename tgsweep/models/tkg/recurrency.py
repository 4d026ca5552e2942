"""The Recurrency Baseline (Gastinger et al., 2024): recurring facts, and frequent objects.

Departure: where a relation has one timestamp so far, its normaliser is 1, as in TGB, and not 0.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.fact_history import FactHistory
from tgsweep.graph.history import History
from tgsweep.graph.queries import Queries, Tally
from tgsweep.graph.tensors import take
from tgsweep.models.base import Model
from tgsweep.models.layers.sharing import representatives
from tgsweep.models.tkg.configs import RecurrencyConfig

DECAYS = (0, 1e-4, 5e-4, 0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.5, 0.9, 1.0001)
ALPHAS = (0, 1e-5, 1e-4, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999, 0.9999, 0.99999, 1)
_HIGHEST_ALPHA = 0.99999  # once chosen, so that the frequencies still break ties


class Recurrency(Model):
    """A mix of a fact's recurrence, read from one decayed counter, and its object's frequency."""

    config: RecurrencyConfig
    floats_per_pair = 256
    decay: Tensor  # [2R] float64: halvings per step
    alpha: Tensor  # [2R] float64

    def __init__(self, config: RecurrencyConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph)
        for name, value in (("decay", config.decay), ("alpha", config.alpha)):
            self.register_buffer(name, torch.full((graph.directions,), value, dtype=torch.float64))

    def tune(self, validate: Callable[[], Tensor]) -> None:
        """Relations do not interact, so one pass tries a value for all of them."""

        def choose(setting: Tensor, options: tuple[float, ...], otherwise: float) -> None:
            mrr = []
            for value in options:
                setting.fill_(value)
                mrr.append(validate())
            best = setting.new_tensor(options)[torch.stack(mrr).argmax(0)]
            setting.fill_(otherwise)[: len(best)] = best.where(~mrr[0].isnan(), otherwise)

        if self.config.select:
            self.alpha.fill_(1)
            choose(self.decay, DECAYS, self.config.decay)
            choose(self.alpha, ALPHAS, self.config.alpha)
            self.alpha.clamp_(max=_HIGHEST_ALPHA)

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
        moment = time.unique(return_inverse=True)[1]
        leader, group = representatives(moment * self.graph.relations + rel, fixed_shapes=False)
        shared, kind = facts.select(leader), rel[leader]
        owner, _, count = shared.object_counts(kind)
        most = int(count.max()) + 1 if len(count) else 1
        levels, nodes = (owner * most + count).unique(return_counts=True)
        owner, total = levels // most, shared.relation_span(kind)[0]
        frequent = self._mix(take(kind, owner), 0.0, levels % most, take(total, owner))
        row, ones = partners.owner.repeat(2), torch.ones_like(partners.owner)
        common = (group, Tally(owner, frequent, nodes))
        return Tally(row, torch.cat([own, usual]), torch.cat([ones, -ones]), shared=common)

    def _window(self, past: History, time: Tensor) -> FactHistory:
        facts, window = past.facts(), self.config.window
        return facts if window is None else facts.from_time(time - window * self.graph.step)

    def _score(
        self, facts: FactHistory, src: Tensor, rel: Tensor, time: Tensor, row: Tensor, dst: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Scores each (row, dst): as it is, and as if the subject had never met `dst`."""
        rates = self.decay * math.log(2) / self.graph.step  # per tick
        rate, (total, first, last) = take(rates, rel), facts.relation_span(rel)
        # Ages count from the relation's last fact, which cancels and keeps them from underflowing.
        series = (1 - (-rate * (last - first)).exp()) / ((rate * self.graph.step).exp() - 1)
        series = series.where(rate > 0, (last - first) // self.graph.step)
        scale = (1 / series).where(last > first, (-rate * (time - last).clamp(min=0)).exp())
        facts, src, rel, total = facts.select(row), *(take(each, row) for each in (src, rel, total))
        recurring = facts.decayed_count(src, rel, dst, tuple(rates.tolist()), take(last, row))
        count = facts.object_count(rel, dst)
        score = self._mix(rel, recurring * take(scale, row), count, total)
        return score, self._mix(rel, 0.0, count, total)

    def _mix(self, rel: Tensor, recurring: Tensor | float, count: Tensor, total: Tensor) -> Tensor:
        alpha = take(self.alpha, rel)
        return 1000 * (alpha * recurring + (1 - alpha) * (count.double() / total.clamp(min=1)))
