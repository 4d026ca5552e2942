"""The number of events that a source will have in the next timestamp, for a pair's probability."""

import torch
from torch import Tensor

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.fact_stats import FactStats
from tgsweep.graph.hashing import keyed_hash
from tgsweep.graph.tensors import take
from tgsweep.models.layers.sharing import representatives
from tgsweep.models.signalrank.network import Network
from tgsweep.models.signalrank.sampling import SCORING, sample
from tgsweep.models.signalrank.signals import QueryFeatures, Signals


class Activity:
    """A model of the sources' activity. They share out as many events as the last timestamp had, so
    all pairs' probabilities add up to that, however far the graph drifts after training."""

    def __init__(self, graph: GraphInfo, signals: Signals, mean_events: float) -> None:
        self._graph, self._signals, self._usual = graph, signals, mean_events  # per timestamp
        self._sources = range(graph.first_destination or graph.nodes)

    @property
    def mean(self) -> float:
        """The mean number of events of one source and relation in a timestamp."""
        return self._usual / (len(self._sources) * self._graph.relations)

    def log_events(self, network: Network, asked: QueryFeatures) -> Tensor:  # [Q]
        # A timestamp's sources share one sample, so it can grow with their number.
        times = min(max(SCORING, int(self._usual) // self._graph.relations), 128)
        share = self._log_share(network, asked, keyed_hash(asked.past.seen), times)
        return share + self._pace(asked.past, asked.rel).log()

    def loss(self, network: Network, asked: QueryFeatures) -> Tensor:
        # The sample changes with the batch. Were it the timestamp's own, as in scoring, the
        # network would learn to score down just the nodes in it.
        key = keyed_hash(asked.past.seen, asked.src.sum())
        return -self._log_share(network, asked, key, 1).mean()

    def _log_share(self, network: Network, asked: QueryFeatures, key: Tensor, times: int) -> Tensor:
        """Returns the log of each source's share [Q] of its relation's events."""
        graph = self._graph
        views, view = representatives(asked.past.seen * graph.relations + asked.rel, False)
        past, rel = asked.past.select(views), take(asked.rel, views)
        drawn = sample(past, graph.inverse(rel), self._sources, take(key, views), times)
        row = torch.arange(len(rel), device=rel.device).repeat_interleave(drawn.nodes.shape[1])
        signals = self._signals.of_sources(past.select(row), drawn.nodes.flatten(), take(rel, row))
        scores = network.of_sources(signals, take(rel, row)).view(drawn.nodes.shape)
        drawn, own = drawn.select(view), network.of_sources(asked.sources, asked.rel)
        others = drawn.log_sum(take(scores, view), drawn.nodes == asked.src[:, None])
        return own - own.logaddexp(others)

    def _pace(self, past: FactStats, rel: Tensor) -> Tensor:
        """Estimates the relation's number of events in the next timestamp."""
        events, latest = past.events()
        latest = latest.float().where(events > 0, self._usual)
        return latest * (past.of(rel=rel).count + 1) / (events + self._graph.relations)
