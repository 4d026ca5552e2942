"""Scoring node pairs with a trained model, at times after its training, for the probes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgsweep.data.dataset import Split
from tgsweep.data.shards import EvalSet, Shard
from tgsweep.evaluation.metrics import POOLED_METRICS, measure
from tgsweep.evaluation.ranks import require_finite
from tgsweep.evaluation.replay import Replay, observe_split
from tgsweep.evaluation.scorers import SAMPLED_PER_STEP, score_in_blocks
from tgsweep.evaluation.steps import run_to_end
from tgsweep.graph.events import Span
from tgsweep.graph.history import History
from tgsweep.graph.queries import Queries
from tgsweep.models.base import Model
from tgsweep.probes.graphs import Edges
from tgsweep.probes.measurement import Measurement

_CERTAIN = 40.0  # the logit of a probability of 1


class Block(NamedTuple):
    """The scores of consecutive sources against all destinations."""

    src: np.ndarray  # [B, 1], consecutive
    dst: np.ndarray  # [D], consecutive
    scores: np.ndarray  # [B, D]

    def marked(self, group: np.ndarray | int, *listed: tuple[Edges, int]) -> np.ndarray:
        """Each pair's group [B, D]: `group`, unless a listed edge overrides it. A loop has -1."""
        marks = np.array(np.broadcast_to(group, self.scores.shape))
        for (src, dst), value in listed:
            inside = (src >= self.src[0]) & (src <= self.src[-1])
            marks[src[inside] - self.src[0], dst[inside] - self.dst[0]] = value
        marks[self.src == self.dst] = -1
        return marks


class ProbeScorer:
    """A probe's view of a trained model. Scores are logits, or raw if it has no probabilities."""

    def __init__(self, model: Model, shard: Shard, eval_set: EvalSet | None = None) -> None:
        """The model must have observed the training split."""
        self._model, self._shard, self._eval_set = model.eval(), shard, eval_set
        index = shard.index
        self.graph, self.probabilities = index.graph, model.scale != "rank"
        self.edges: Edges = torch.stack([index.src, index.dst]).cpu().numpy()
        self.time = shard.host_time
        self.node_features = index.node_features[:-1].cpu().numpy()
        self.training, self.test = shard.spans["train"].rows, shard.spans["test"].rows
        self.negative_ratio: int | None = getattr(model.config, "negative_ratio", None)

    def times(self, split: Split) -> Iterator[int]:
        """Yield each timestamp of the split, once the model has observed all earlier events."""
        observed = self.training.stop
        for time in np.unique(self.time[self._shard.spans[split].rows]).tolist():
            self._observe(Span(observed, observed := int(self.time.searchsorted(time))))
            yield time

    def at(self, time: int) -> Edges:
        return self.edges[:, slice(*self.time.searchsorted([time, time + 1]))]

    def before(self, time: int) -> Edges:
        return self.edges[:, : self.time.searchsorted(time)]

    def keys(self, edges: Edges) -> np.ndarray:
        return edges[0] * self.graph.nodes + edges[1]

    def score(self, time: int, edges: Edges) -> np.ndarray:
        pairs = self._shard.index.time.new_tensor(np.ascontiguousarray(edges.T))
        parts = (part for part in pairs.split(SAMPLED_PER_STEP) if len(part))
        scores = (self._logits(self._ask(time, part[:, 0], part[:, 1:]))[:, 0] for part in parts)
        return np.concatenate([np.zeros(0), *scores])

    @torch.no_grad()
    def all_pairs(
        self, time: int, most_sources: int | None = None, most_destinations: int | None = None
    ) -> Iterator[Block]:
        index, graph, start = self._shard.index, self.graph, 0
        nodes = torch.arange(graph.nodes, device=index.device)
        sources = nodes[: graph.first_destination or None][:most_sources]
        dst = nodes[graph.first_destination :][:most_destinations]
        moment = index.time.new_tensor([time])
        blocks = self._model.score_grid(History(index, moment), moment, sources, dst) or (
            self._ask(time, src, dst.expand(len(src), -1))
            for src in sources.split(self._model.rows_per_call())
        )
        for scores in blocks:
            src = np.arange(start, start := start + len(scores))
            yield Block(src[:, None], dst.cpu().numpy(), self._logits(scores))

    def test_metrics(self) -> Iterator[Measurement]:
        """Yield the metrics of an ordinary replay of the test split against its negatives."""
        assert self._eval_set
        self._observe(self._shard.spans["val"])
        replay = Replay(self._model, self._shard, self._eval_set)
        predictions = run_to_end(replay.run())["time-aware"]
        facts = np.stack([predictions.src, predictions.dst, predictions.time])
        distinct = np.unique(facts, axis=1).shape[1]  # a repeated row is no further evidence
        for metric in POOLED_METRICS:
            if (value := measure(predictions, metric)) is not None:
                yield Measurement(metric, value, distinct)

    def _observe(self, span: Span) -> None:
        if span.size:
            run_to_end(observe_split(self._model, self._shard, span))

    @torch.no_grad()
    def _ask(self, time: int, src: Tensor, candidates: Tensor) -> Tensor:
        times = torch.full_like(src, time)
        queries = Queries(src.contiguous(), torch.zeros_like(times), times, candidates)
        return score_in_blocks(self._model, History(self._shard.index, times), queries)

    def _logits(self, scores: Tensor) -> np.ndarray:
        scores = require_finite(scores).double()
        if self._model.scale == "probability":
            scores = scores.logit().clamp(-_CERTAIN, _CERTAIN)
        return require_finite(scores).cpu().numpy()
