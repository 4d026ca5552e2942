"""From the past to numbers of about unit size. Nothing here has weights.

A candidate is *listed* for a query if the source has met it, a short walk reaches it, or it has
just been active. Those get signals of their own. All others differ only in their popularity.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.fact_stats import FactStat, FactStats
from tgsweep.graph.history import History
from tgsweep.graph.tensors import take
from tgsweep.models.layers.segments import segment_extreme, segment_sum
from tgsweep.models.signalrank.config import SignalRankConfig
from tgsweep.models.signalrank.sampling import Sample
from tgsweep.models.signalrank.walks import WALK_KINDS, walk

SCALES, LAGS = 6, 8
TRACE = SCALES + 2
NODE = 4 * TRACE
SOURCE = NODE + TRACE + LAGS
JUST_ACTIVE = 24  # latest facts of the relation, in each direction


class CandidateFeatures(NamedTuple):
    cell: Tensor  # [M] row * nodes + node, ascending
    signals: Tensor  # [M, `Signals.width`]
    prior: Tensor  # [M]: a share of the query's answers, by recency alone
    # Each triple between a source and a listed node, for weighing its relation against the query's.
    place: Tensor  # [T], among the cells
    relations: Tensor  # [T]
    triples: Tensor  # [T, TRACE]


class QueryFeatures(NamedTuple):
    """Queries, with all that is looked up for them whatever the candidates."""

    history: History
    past: FactStats
    src: Tensor
    rel: Tensor
    listed: CandidateFeatures
    sources: Tensor  # [Q, SOURCE]
    sample: Sample
    sample_signals: Tensor  # [Q * S, NODE]


class Signals:
    def __init__(self, config: SignalRankConfig, graph: GraphInfo, scales: list[float]) -> None:
        self._config, self._graph, self._shortest = config, graph, scales[0]
        self._octaves = math.log(2 + scales[-1] / scales[0])

    @staticmethod
    def width(config: SignalRankConfig) -> int:
        return 3 * TRACE + LAGS + WALK_KINDS * (config.hops - 1) + NODE + 3

    def of_nodes(self, past: FactStats, rel: Tensor, nodes: Tensor) -> Tensor:  # [M, NODE]
        """As the relation's destination and as its source. Then the same for new triples alone,
        or, among many relations, in any fact and any new triple."""
        ends = [{"rel": each, "dst": nodes} for each in (rel, self._graph.inverse(rel))]
        if self._graph.directions == 2:
            further = [past.of(True, **end) for end in ends]
        else:
            further = [past.of(firsts, src=nodes) for firsts in (False, True)]
        traces = [*(past.of(False, **end) for end in ends), *further]
        return self._unless("popularity", torch.cat(list(map(self._spelt, traces)), 1))

    def of_sources(self, past: FactStats, src: Tensor, rel: Tensor) -> Tensor:  # [Q, SOURCE]
        lags = past.by_lag(LAGS, rel=self._graph.inverse(rel), dst=src).log1p()
        own = (self.of_nodes(past, rel, src), self._spelt(past.of(rel=rel)) / 2)
        return torch.cat([*own, self._unless("lags", lags)], 1)

    def listed(self, past: FactStats, src: Tensor, rel: Tensor) -> CandidateFeatures:
        config, graph, size = self._config, self._graph, self._graph.nodes
        met = past.triples_from(src, config.partners)
        rows = torch.arange(len(src), device=src.device)
        # Being listed is a signal too, so one that is left out lists nothing.
        hops = 0 if config.without == "walks" else config.hops
        recent = 0 if config.without == "popularity" else JUST_ACTIVE
        walks = list(walk(past, met, size, hops, config.beam, config.neighbors))
        active = [past.latest(recent, rel=each) for each in (rel, graph.inverse(rel))]
        groups = [(met.row, met.dst), (rows, src), *(each[:2] for each in (*walks, *active))]
        cell, places = torch.cat([row * size + node for row, node in groups]).unique(
            return_inverse=True
        )
        place, itself, *reached = places.split([len(row) for row, _ in groups])
        row, node = cell // size, cell % size

        signals = met.trace.age.new_zeros(len(cell), self.width(config))
        anyhow, forward, backward, lags, walked, popular, newest, loop = signals.split(
            [TRACE, TRACE, TRACE, LAGS, WALK_KINDS * (config.hops - 1), NODE, 2, 1], 1
        )
        asked, triples = take(rel, met.row), self._unless("counts", self._spelt(met.trace))
        pairs, pair = place.unique(return_inverse=True)
        together = FactStat(
            segment_sum(met.trace.count, pair, len(pairs)),
            segment_extreme(met.trace.age, pair, len(pairs), "amin"),
            segment_sum(met.trace.decayed, pair, len(pairs)),
        )
        anyhow[pairs] = self._unless("counts", self._spelt(together))
        same, reverse = met.rel == asked, met.rel == graph.inverse(asked)
        forward[place[same]], backward[place[reverse]] = triples[same], triples[reverse]
        for column, (own, age) in enumerate(
            [(pairs, together.age), (place[same], met.trace.age[same])]
        ):
            youngest = take(segment_extreme(age, row[own], len(src), "amin"), row[own])
            newest[own, column] = self._unless("counts", youngest / age)
        lately = (same & (met.lag <= LAGS)).nonzero()[:, 0]
        about = {"src": src[met.row[lately]], "rel": met.rel[lately], "dst": met.dst[lately]}
        lags[place[lately]] = self._unless(
            "lags", past.select(met.row[lately]).by_lag(LAGS, **about).log1p()
        )
        for columns, own, found in zip(walked.split(WALK_KINDS, 1), reached, walks, strict=False):
            columns[own] = (300 * found.chance).log1p_() / 3
        popular.copy_(self.of_nodes(past.select(row), take(rel, row), node))
        loop[itself] = 1

        weight = signals.new_zeros(len(cell)).index_put_((place[same],), met.lag[same] ** -2.0)
        prior = weight / take(1 + segment_sum(weight, row, len(src)), row)
        return CandidateFeatures(
            cell, signals, self._unless("prior", prior), place, met.rel, triples
        )

    def _spelt(self, trace: FactStat) -> Tensor:  # [M, TRACE]
        """All zero for what has never happened."""
        freshness = 1.25 - (trace.age / self._shortest).log1p_() / self._octaves
        ends = torch.stack([trace.count.log1p() / 3, freshness.clamp_(min=0)], 1)
        return torch.cat([(8 * trace.decayed).log1p_().mul_(1 / 3), ends], 1)

    def _unless(self, signal: str, values: Tensor) -> Tensor:
        return torch.zeros_like(values) if self._config.without == signal else values
