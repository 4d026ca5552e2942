"""The reference that knows how a generated graph was drawn (Özdemir et al., section 4.3)."""

import math

import numpy as np
import torch
from torch import Tensor

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History
from tgsweep.graph.tensors import take
from tgsweep.graph.truth import Truth
from tgsweep.models.base import SCORES_PER_CALL
from tgsweep.models.configs import ModelConfig
from tgsweep.models.tkg.base import Forecaster

_IMPOSSIBLE = -1e9  # below any log-weight


class Oracle(Forecaster):
    """A forecaster that scores the log of a fact's true weight. Where that depends on earlier
    draws, it reads them from the history like any model, so under frozen history it knows less."""

    def __init__(self, config: ModelConfig, graph: GraphInfo, truth: Truth) -> None:
        super().__init__(config, graph)
        self._truth, self._forward = truth, graph.relations // 2

    def rows_per_call(self) -> int:
        return max(1, SCORES_PER_CALL // self.graph.nodes)  # within the cache

    def score_all(self, past: History, src: Tensor, rel: Tensor, time: Tensor) -> Tensor:
        # A fact has the same weight in both directions.
        when, who, how = (each[:, None].cpu().numpy() for each in (time, src, rel % self._forward))
        weight = self._truth.base_weight(when, who, how, np.arange(self.graph.nodes))
        logs = np.log(weight, out=np.full_like(weight, _IMPOSSIBLE), where=weight > 0)
        scores = src.new_tensor(logs, dtype=torch.float64)
        if self._truth.strength.any():
            met = past.facts().links(src, rel, None, last_only=True)
            src, time = take(src, met.owner), take(time, met.owner)
            recurrence = self._recurrence(past.select(met.owner), src, met.rel, met.dst, time)
            scores[met.owner, met.dst] += scores.new_tensor(self._truth.strength)[time] * recurrence
        return scores

    def _recurrence(
        self, past: History, src: Tensor, rel: Tensor, dst: Tensor, time: Tensor
    ) -> Tensor:
        inverse = rel >= self._forward
        fact = (dst.where(inverse, src), rel % self._forward, src.where(inverse, dst))
        reset = time.new_tensor(self._truth.reset_time(*(each.cpu().numpy() for each in fact)))
        remembered = past.facts().from_time(reset.where(reset <= time, 0))
        rates = (-math.log(self._truth.decay),) * self.graph.relations
        return remembered.decayed_count(src, rel, dst, rates, time)
