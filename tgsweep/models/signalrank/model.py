"""SignalRank. Its signals are lookups in the strict past, so it keeps no state unless it adapts."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.fact_stats import FactStats
from tgsweep.graph.hashing import keyed_hash
from tgsweep.graph.history import History
from tgsweep.graph.queries import Queries, Revealed, Shortlist
from tgsweep.graph.tensors import run_starts, take
from tgsweep.models.base import Model
from tgsweep.models.layers.sharing import representatives
from tgsweep.models.signalrank.activity import Activity
from tgsweep.models.signalrank.adapting import Adapter, Loss
from tgsweep.models.signalrank.config import SCALES, SignalRankConfig
from tgsweep.models.signalrank.log_probs import LogProbs, as_logit
from tgsweep.models.signalrank.network import Network
from tgsweep.models.signalrank.sampling import SCORING, sample
from tgsweep.models.signalrank.signals import JUST_ACTIVE, QueryFeatures, Signals

_ROWS, _NODES = 256, 2**15  # in one lookup, which keeps it within the cache
_FLOATS = 2**22  # scores of all destinations that are held at once


class Timing(NamedTuple):
    """The time scales of the training split."""

    scales: list[float]  # ticks, from the usual gap between timestamps to the whole span
    stride: int  # snapshots between two refreshes of the unlisted nodes' popularity
    events: float  # the mean number in a timestamp


class SignalRank(Model):
    """A small network over explicit signals. To rank all nodes, `shortlists` scores a few for each
    query, and the answer is placed among the rest by a search in a table that many queries
    share."""

    scale = "logit"
    config: SignalRankConfig
    adapts = True

    def __init__(self, config: SignalRankConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph)
        self.network, self._joint = Network(config, graph), config.replace == "both"
        self.adapter = Adapter(self.network, config.adapt_lr) if config.adapt else None
        self.set_extra_state([[1.0] * SCALES, 1, 1.0])

    def get_extra_state(self) -> list[Any]:
        return list(self._timing)

    def set_extra_state(self, state: list[Any]) -> None:
        self._timing = Timing(*state)
        self._signals = Signals(self.config, self.graph, self._timing.scales)
        self._activity = Activity(self.graph, self._signals, self._timing.events)

    def fit(self, training: Revealed) -> None:
        times = training.time[run_starts(training.time)]
        gap = int(times.diff().median()) if len(times) > 1 else self.graph.step
        span, events = max(gap, int(times[-1] - times[0])), len(training.time) / len(times)
        # What happens between two refreshes is listed, unless so many would cost too much.
        stride = math.ceil(max(JUST_ACTIVE, self.graph.destinations / 128) / events)
        self.set_extra_state([np.geomspace(gap, span, SCALES).tolist(), stride, events])

    @property
    def stateful(self) -> bool:
        return self.config.adapt

    @property
    def lists(self) -> bool:
        """False with node features, whose match gives each source its own order of the nodes."""
        return super().lists and not self.network.features

    @property
    def prevalence(self) -> float:
        return min(0.5, (self._activity.mean if self._joint else 1) / self.graph.destinations)

    def pairs_per_call(self) -> int:
        return 2**62  # a row's lookups serve all its candidates

    def rows_per_call(self) -> int:
        return max(1, _FLOATS // self.graph.destinations)

    def score(self, past: History, queries: Queries) -> Tensor:
        network, parts = self._scoring, []
        stats = past.fact_stats(self._timing.scales)
        unlisted = self._unlisted(stats, queries.rel, queries.candidates)
        for rows, asked, log_probs in self._answer(past, queries.src, queries.rel):
            nodes = queries.candidates[rows]
            scores = network.matched(unlisted[rows], asked, nodes)
            parts.append(as_logit(log_probs.at(nodes, scores)))
        return torch.cat(parts)

    def shortlists(self, past: History, src: Tensor, rel: Tensor) -> Iterator[Shortlist]:
        graph, stats = self.graph, past.fact_stats(self._timing.scales)
        views, view = self._views(stats, rel)
        for start in range(0, len(views), self.rows_per_call()):
            shown = views[start : start + self.rows_per_call()]
            rows = ((view >= start) & (view < start + len(shown))).nonzero()[:, 0]
            parts = [
                (log_probs.cell + part.start * graph.nodes, log_probs.listed, log_probs.shift)
                for part, _, log_probs in self._answer(past.select(rows), src[rows], rel[rows])
            ]
            cell, listed, shift = map(torch.cat, zip(*parts, strict=True))
            tables = self._tables(stats.select(shown), rel[shown])
            yield Shortlist(rows, cell, listed, tables, view[rows] - start, shift, as_logit)

    def loss(self, batch: Revealed) -> Iterator[Tensor]:
        yield self._make_loss(batch.past, batch.src, batch.rel, batch.dst)(self.network)

    def reset(self) -> None:
        if self.adapter:
            self.adapter.reset()

    def observe(self, events: Revealed) -> None:
        assert self.adapter
        size = len(events.src)
        for rows in torch.arange(size, device=events.src.device).tensor_split(-(-size // _ROWS)):
            facts = (column[rows] for column in (events.src, events.rel, events.dst))
            self.adapter.learn(self.network, self._make_loss(events.past.select(rows), *facts))

    @property
    def _scoring(self) -> Network:
        return self.adapter.current(self.network) if self.adapter else self.network

    def _answer(
        self, past: History, src: Tensor, rel: Tensor
    ) -> Iterator[tuple[slice, QueryFeatures, LogProbs]]:
        for start in range(0, len(src), _ROWS):
            rows = slice(start, start + _ROWS)
            asked = self._look_up(past.select(rows), src[rows], rel[rows], SCORING)
            log_probs = LogProbs.of(self._scoring, self.graph, asked)
            if self._joint:
                log_probs = log_probs.times(self._activity.log_events(self._scoring, asked))
            yield rows, asked, log_probs

    def _look_up(self, history: History, src: Tensor, rel: Tensor, times: int = 1) -> QueryFeatures:
        past, graph = history.fact_stats(self._timing.scales), self.graph
        destinations = range(graph.first_destination, graph.nodes)
        drawn = sample(past, rel, destinations, keyed_hash(src, past.seen), times)
        listed = self._signals.listed(past, src, rel)
        sources = self._signals.of_sources(past, src, rel)
        popularity = self._popularity(past, rel, drawn.nodes)
        return QueryFeatures(history, past, src, rel, listed, sources, drawn, popularity)

    def _popularity(self, past: FactStats, rel: Tensor, nodes: Tensor) -> Tensor:  # [Q * C, NODE]
        row = torch.arange(len(rel), device=rel.device).repeat_interleave(nodes.shape[1])
        stale = past.rounded(self._timing.stride).select(row)
        return self._signals.of_nodes(stale, take(rel, row), nodes.flatten())

    def _views(self, past: FactStats, rel: Tensor) -> tuple[Tensor, Tensor]:
        """Returns rows that cover every distinct view of node popularity, and each row's view."""
        return representatives(past.seen // self._timing.stride * self.graph.relations + rel, False)

    def _unlisted(self, past: FactStats, rel: Tensor, nodes: Tensor) -> Tensor:
        """Returns [Q, C] scores by popularity, from whole tables where that is less work."""
        graph, (views, view) = self.graph, self._views(past, rel)
        if len(views) * graph.destinations >= nodes.numel():
            return self._by_popularity(past, rel, nodes)
        starts = view * graph.destinations - graph.first_destination
        return take(self._tables(past.select(views), rel[views]).flatten(), nodes + starts[:, None])

    def _tables(self, past: FactStats, rel: Tensor) -> Tensor:  # [Q, destinations]
        everyone = torch.arange(self.graph.first_destination, self.graph.nodes, device=rel.device)
        return self._by_popularity(past, rel, everyone.expand(len(rel), -1))

    def _by_popularity(self, past: FactStats, rel: Tensor, nodes: Tensor) -> Tensor:  # [Q, C]
        def scores(rows: Tensor, nodes: Tensor) -> Tensor:
            signals = self._popularity(past.select(rows), rel[rows], nodes)
            return self._scoring.of_unlisted(signals, rel[rows])

        blocks = torch.arange(len(rel), device=rel.device).split(max(1, _NODES // nodes.shape[1]))
        parts = ([scores(rows, some) for some in nodes[rows].split(_NODES, 1)] for rows in blocks)
        return torch.cat([torch.cat(part, 1) for part in parts])

    def _make_loss(self, past: History, src: Tensor, rel: Tensor, dst: Tensor) -> Loss:
        """Returns the loss on these events as a function of the network. Lookups are made once."""
        asked, answer = self._look_up(past, src, rel), dst[:, None]
        popularity = self._popularity(asked.past, rel, answer)

        def loss(network: Network) -> Tensor:
            unlisted = network.matched(network.of_unlisted(popularity, rel), asked, answer)
            log_probs = LogProbs.of(network, self.graph, asked, (answer, unlisted))
            cost = -log_probs.at(answer, unlisted).mean()
            return cost + self._activity.loss(network, asked) if self._joint else cost

        return loss
