"""SignalRank. Its signals are lookups in the strict past, so it keeps no state unless it adapts."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.hashing import keyed_hash
from tgsweep.graph.history import History
from tgsweep.graph.queries import Queries, Revealed
from tgsweep.graph.tensors import run_starts, take
from tgsweep.graph.traces import Traces
from tgsweep.models.base import Model
from tgsweep.models.layers.segments import segment_extreme, segment_sum
from tgsweep.models.layers.sharing import representatives
from tgsweep.models.signalrank.activity import Activity
from tgsweep.models.signalrank.adapting import Adapter, Loss
from tgsweep.models.signalrank.config import SignalRankConfig
from tgsweep.models.signalrank.network import Network
from tgsweep.models.signalrank.sampling import NEVER, SCORING, sample
from tgsweep.models.signalrank.signals import JUST_ACTIVE, SCALES, Asked, Signals

_PRIOR = 0.05  # of the probability, which goes by recency whatever training has found
_ROWS = 256  # in one lookup, which keeps it within the cache


class Timing(NamedTuple):
    """Of the training split."""

    scales: list[float]  # ticks, from the usual gap between timestamps to the whole span
    stride: int  # snapshots between two refreshes of the unlisted nodes' popularity
    events: float  # in a timestamp


class SignalRank(Model):
    scale = "logit"
    config: SignalRankConfig

    def __init__(self, config: SignalRankConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph)
        self.network = Network(config, graph)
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
    def prevalence(self) -> float:
        return min(0.5, (self._activity.mean if self._joint else 1) / self.graph.destinations)

    def pairs_per_call(self) -> int:
        return 2**62  # a row's lookups serve all its candidates

    def rows_per_call(self) -> int:
        return max(1, 2**22 // self.graph.destinations)

    def score(self, past: History, queries: Queries) -> Tensor:
        network = self.adapter.current(self.network) if self.adapter else self.network
        traces, parts = past.traces(self._timing.scales), []
        unlisted = self._unlisted(network, traces, queries.rel, queries.candidates)
        for rows in torch.arange(len(queries.src), device=queries.src.device).split(_ROWS):
            src, rel, candidates = queries.src[rows], queries.rel[rows], queries.candidates[rows]
            asked = self._look_up(past.select(rows), src, rel, SCORING)
            expected = self._chances(network, asked, candidates, unlisted[rows])
            if self._joint:
                expected += self._activity.log_events(network, asked)[:, None]
            parts.append(_as_logit(expected))
        return torch.cat(parts)

    def loss(self, batch: Revealed) -> Iterator[Tensor]:
        yield self._lesson(batch.past, batch.src, batch.rel, batch.dst)(self.network)

    def reset(self) -> None:
        if self.adapter:
            self.adapter.reset()

    def observe(self, events: Revealed) -> None:
        assert self.adapter
        size = len(events.src)
        for rows in torch.arange(size, device=events.src.device).tensor_split(-(-size // _ROWS)):
            facts = (column[rows] for column in (events.src, events.rel, events.dst))
            self.adapter.learn(self.network, self._lesson(events.past.select(rows), *facts))

    @property
    def _joint(self) -> bool:
        return self.config.replace == "both"

    def _look_up(self, history: History, src: Tensor, rel: Tensor, times: int = 1) -> Asked:
        past, graph = history.traces(self._timing.scales), self.graph
        destinations = range(graph.first_destination, graph.nodes)
        drawn = sample(past, rel, destinations, keyed_hash(src, past.seen), times)
        return Asked(
            history,
            past,
            src,
            rel,
            self._signals.listed(past, src, rel),
            self._signals.of_sources(past, src, rel),
            drawn,
            self._popularity(past, rel, drawn.nodes),
        )

    def _popularity(self, past: Traces, rel: Tensor, nodes: Tensor) -> Tensor:  # [Q * C, NODE]
        row = torch.arange(len(rel), device=rel.device).repeat_interleave(nodes.shape[1])
        stale = past.rounded(self._timing.stride).select(row)
        return self._signals.of_nodes(stale, take(rel, row), nodes.flatten())

    def _unlisted(self, network: Network, past: Traces, rel: Tensor, nodes: Tensor) -> Tensor:
        """[Q, C] scores by popularity. Rows with the same view of it may share one table."""

        def scores(rows: Tensor, nodes: Tensor) -> Tensor:
            signals = self._popularity(past.select(rows), rel[rows], nodes)
            kinds = rel[rows].repeat_interleave(nodes.shape[1])
            return network.of_unlisted(signals, kinds).view(nodes.shape)

        graph, rows = self.graph, torch.arange(len(rel), device=rel.device)
        views, view = representatives(
            past.seen // self._timing.stride * graph.relations + rel, False
        )
        if len(views) * graph.destinations >= nodes.numel():
            parts = rows.split(max(1, 2**15 // nodes.shape[1]))
            return torch.cat([scores(part, nodes[part]) for part in parts])
        everyone = torch.arange(graph.first_destination, graph.nodes, device=rel.device)
        parts = views.split(max(1, 2**15 // len(everyone)))
        table = torch.cat([scores(part, everyone.expand(len(part), -1)) for part in parts])
        return take(
            table.flatten(), nodes + (view * len(everyone) - graph.first_destination)[:, None]
        )

    def _chances(
        self, network: Network, asked: Asked, nodes: Tensor, unlisted: Tensor, answers: bool = False
    ) -> Tensor:
        """[Q, C]: the log of the chance that an event of each query goes to these nodes."""
        graph, size, cell = self.graph, len(asked.src), asked.listed.cell
        rows = torch.arange(size, device=cell.device)
        row, node = cell // graph.nodes, cell % graph.nodes
        listed = network.of_listed(asked.listed, row, asked.sources, asked.rel)
        drawn = asked.sample.nodes
        kinds = asked.rel.repeat_interleave(drawn.shape[1])
        sampled = network.of_unlisted(asked.sample_signals, kinds).view(drawn.shape)
        if network.features:
            own, features = asked.history.node_features(asked.src), asked.history.node_features
            listed = listed + network.match(take(own, row), features(node))
            sampled = sampled + network.match(own[:, None], features(drawn))
            unlisted = unlisted + network.match(own[:, None], features(nodes))
        listed = listed.masked_fill(node < graph.first_destination, NEVER)

        def find(nodes: Tensor) -> tuple[Tensor, Tensor]:
            wanted = rows[:, None] * graph.nodes + nodes
            place = torch.searchsorted(cell, wanted).clamp_(max=len(cell) - 1)
            return place, take(cell, place) == wanted

        counted = find(drawn)[1] | (drawn == nodes) if answers else find(drawn)[1]
        rest = asked.sample.log_sum(sampled, counted)
        if answers:  # which a sample without their like would flatter
            rest = rest.logaddexp(unlisted.masked_fill(find(nodes)[1], NEVER)[:, 0])
        peak = segment_extreme(listed.detach(), row, size, "amax").maximum(rest.detach())
        total = segment_sum((listed - take(peak, row)).exp(), row, size) + (rest - peak).exp()
        total = total.log() + peak - math.log(1 - _PRIOR)
        listed = (listed - take(total, row)).logaddexp((_PRIOR * asked.listed.prior).log())
        unlisted = unlisted - total[:, None]
        if nodes.shape[1] * 8 < graph.nodes or torch.is_grad_enabled():
            place, found = find(nodes)
            return take(listed, place).where(found, unlisted)
        table = listed.new_full((size * graph.nodes,), torch.nan).index_copy_(0, cell, listed)
        chances = table.view(size, -1).gather(1, nodes)
        return unlisted.where(chances.isnan(), chances)

    def _lesson(self, past: History, src: Tensor, rel: Tensor, dst: Tensor) -> Loss:
        """The loss on these events, for any weights. Its lookups are made once."""
        asked, answer = self._look_up(past, src, rel), dst[:, None]
        popularity = self._popularity(asked.past, rel, answer)

        def loss(network: Network) -> Tensor:
            unlisted = network.of_unlisted(popularity, rel)[:, None]
            cost = -self._chances(network, asked, answer, unlisted, answers=True).mean()
            return cost - self._activity.log_share(network, asked).mean() if self._joint else cost

        return loss


def _as_logit(log_expected: Tensor) -> Tensor:
    """Of tanh(events to expect), which equals a small expectation and stays below 1."""
    twice = 2 * log_expected.clamp(-30, 30).exp()
    return (twice + (-(-twice).expm1() / 2).log()).where(log_expected > -30, log_expected)
