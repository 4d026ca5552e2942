"""SignalRank's input signals: statistics of the past, scaled to about unit size.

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
from tgsweep.models.signalrank.config import LAGS, NODE, STAT, SignalRankConfig
from tgsweep.models.signalrank.sampling import Sample
from tgsweep.models.signalrank.walks import WALK_KINDS, walk

JUST_ACTIVE = 24  # latest facts of the relation, in each direction


class CandidateFeatures(NamedTuple):
    """The signals of the listed candidates."""

    cell: Tensor  # [M] row * nodes + node, ascending
    signals: Tensor  # [M, `Signals.width`]
    prior: Tensor  # [M]: a share of the query's answers, by recency alone
    # Each triple between a source and a listed node, for weighing its relation against the query's.
    place: Tensor  # [T], among the cells
    relations: Tensor  # [T]
    triples: Tensor  # [T, STAT]


class QueryFeatures(NamedTuple):
    """A batch of queries, with all the lookups that do not depend on their candidates."""

    history: History
    past: FactStats
    src: Tensor
    rel: Tensor
    listed: CandidateFeatures
    sources: Tensor  # [Q, SOURCE]
    sample: Sample
    sample_signals: Tensor  # [Q * S, NODE]


class Signals:
    """The lookups that compute the signals. They have no weights."""

    def __init__(self, config: SignalRankConfig, graph: GraphInfo, scales: list[float]) -> None:
        self._config, self._graph, self._shortest = config, graph, scales[0]
        self._octaves = math.log(2 + scales[-1] / scales[0])

    @staticmethod
    def width(config: SignalRankConfig) -> int:
        return 3 * STAT + LAGS + WALK_KINDS * (config.hops - 1) + NODE + 3

    def of_nodes(self, past: FactStats, rel: Tensor, nodes: Tensor) -> Tensor:  # [M, NODE]
        """Encodes each node's facts as the relation's destination and as its source; then the same
        for new triples alone or, among many relations, any fact and any new triple."""
        ends = [{"rel": each, "dst": nodes} for each in (rel, self._graph.inverse(rel))]
        if self._graph.directions == 2:
            further = [past.of(True, **end) for end in ends]
        else:
            further = [past.of(firsts, src=nodes) for firsts in (False, True)]
        stats = [*(past.of(False, **end) for end in ends), *further]
        return self._unless("popularity", torch.cat(list(map(self._encode, stats)), 1))

    def of_sources(self, past: FactStats, src: Tensor, rel: Tensor) -> Tensor:  # [Q, SOURCE]
        lags = past.by_lag(LAGS, rel=self._graph.inverse(rel), dst=src).log1p()
        own = (self.of_nodes(past, rel, src), self._encode(past.of(rel=rel)) / 2)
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
        cells = torch.cat([row * size + node for row, node in groups])
        cell, places = cells.unique(return_inverse=True)
        place, itself, *reached = places.split([len(row) for row, _ in groups])
        row, node = cell // size, cell % size

        signals = met.stat.age.new_zeros(len(cell), self.width(config))
        widths = [STAT, STAT, STAT, LAGS, WALK_KINDS * (config.hops - 1), NODE, 2, 1]
        anyhow, forward, backward, lags, walked, popular, newest, loop = signals.split(widths, 1)
        asked, triples = take(rel, met.row), self._unless("counts", self._encode(met.stat))
        stat, (pairs, pair) = met.stat, place.unique(return_inverse=True)
        count, decayed = (segment_sum(x, pair, len(pairs)) for x in (stat.count, stat.decayed))
        together = FactStat(count, segment_extreme(stat.age, pair, len(pairs), "amin"), decayed)
        anyhow[pairs] = self._unless("counts", self._encode(together))
        same, reverse = met.rel == asked, met.rel == graph.inverse(asked)
        forward[place[same]], backward[place[reverse]] = triples[same], triples[reverse]
        ages = [(pairs, together.age), (place[same], stat.age[same])]
        for column, (own, age) in enumerate(ages):
            youngest = take(segment_extreme(age, row[own], len(src), "amin"), row[own])
            newest[own, column] = self._unless("counts", youngest / age)
        lately = (same & (met.lag <= LAGS)).nonzero()[:, 0]
        about = {"src": src[met.row[lately]], "rel": met.rel[lately], "dst": met.dst[lately]}
        by_lag = past.select(met.row[lately]).by_lag(LAGS, **about)
        lags[place[lately]] = self._unless("lags", by_lag.log1p())
        for columns, own, found in zip(walked.split(WALK_KINDS, 1), reached, walks, strict=False):
            columns[own] = (300 * found.prob).log1p_() / 3
        popular.copy_(self.of_nodes(past.select(row), take(rel, row), node))
        loop[itself] = 1

        weight = signals.new_zeros(len(cell)).index_put_((place[same],), met.lag[same] ** -2.0)
        prior = weight / take(1 + segment_sum(weight, row, len(src)), row)
        prior = self._unless("prior", prior)
        return CandidateFeatures(cell, signals, prior, place, met.rel, triples)

    def _encode(self, stat: FactStat) -> Tensor:  # [M, STAT]
        """Scales statistics to about unit size. Anything that has never occurred is all zeros."""
        freshness = 1.25 - (stat.age / self._shortest).log1p_() / self._octaves
        ends = torch.stack([stat.count.log1p() / 3, freshness.clamp_(min=0)], 1)
        return torch.cat([(8 * stat.decayed).log1p_().mul_(1 / 3), ends], 1)

    def _unless(self, signal: str, values: Tensor) -> Tensor:
        return torch.zeros_like(values) if self._config.without == signal else values
