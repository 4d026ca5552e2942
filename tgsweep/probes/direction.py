"""The direction probe."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import ClassVar, Literal

import numpy as np

from tgsweep.data.dataset import Dataset
from tgsweep.data.sampling_config import ProbeTraining
from tgsweep.graph.events import Events
from tgsweep.probes.base import Case, CaseResult, Chart, OnGraphs, Pivot, Scorer
from tgsweep.probes.graphs import Graph
from tgsweep.probes.groups import CLEAR, Groups, probability
from tgsweep.probes.measurement import Measurement

_GROUPS = ("edges", "both directions", "reverse edges", "other")
_GAPS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1)
_OTHERS = 2000  # random pairs in each test step
_FEWEST = 20  # edges with a known direction


class Direction(OnGraphs):
    """Tests whether a model tells an edge from its reverse, with or without training for it."""

    statistics: ClassVar = {"lead": "lead over the reverse"}
    thresholds: ClassVar = (0.1, 0.6)
    chart: ClassVar = Chart(
        "share within", "group", "|p(u, v) - p(v, u)|", ("dataset", "variant"), log="x"
    )
    pivots: ClassVar = (
        Pivot("probability", ("probability",), ("dataset", "variant"), ("group",)),
        Pivot("lead", ("lead",), ("dataset",), ("variant",)),
    )

    name: Literal["direction"]

    def cases(self, graphs: Sequence[Graph]) -> Iterator[Case]:
        for graph in self.chosen(graphs, directed=True):
            for variant in ("typical", "directed", "undirected"):
                build = partial(with_variant, graph, variant)
                yield Case(graph.name, graph.data_seed, variant, None, build, {})

    @staticmethod
    def measure(scorer: Scorer) -> Iterator[Measurement]:
        groups, random = Groups(_GROUPS, scorer.probabilities), np.random.default_rng(0)
        forward, backward, known = [], [], []
        for time in scorer.times("test"):
            true, earlier = scorer.keys(scorer.at(time)), scorer.keys(scorer.before(time))
            edges = scorer.at(time)[:, np.not_equal(*scorer.at(time))]
            mutual = np.isin(scorer.keys(edges[::-1]), true)
            one_way, reverse = edges[:, ~mutual], edges[::-1, ~mutual]
            others = random.integers(scorer.graph.nodes, size=(2, _OTHERS))
            unrelated = ~np.isin(scorer.keys(others), np.r_[true, scorer.keys(edges[::-1])])
            others = others[:, unrelated & np.not_equal(*others)]
            asked = (one_way, edges[:, mutual], reverse, others)
            group = np.repeat(np.arange(len(asked)), [each.shape[1] for each in asked])
            groups.add(group, scores := scorer.score(time, np.concatenate(asked, axis=1)))
            forward.append(scores[group == 0])
            backward.append(scores[group == 2])
            seen, seen_reversed = (np.isin(scorer.keys(way), earlier) for way in (one_way, reverse))
            known.append(seen & ~seen_reversed)
        yield from groups.measurements()
        ahead, behind = np.concatenate(forward), np.concatenate(backward)
        if scorer.probabilities and len(ahead):
            gaps = np.abs(probability(ahead) - probability(behind))
            for gap in _GAPS:
                yield Measurement("share within", (gaps <= gap).mean(), len(gaps), str(gap))
        # Count only pairs whose past runs one way too. Elsewhere a reply may be the better guess.
        lead = (ahead - behind)[np.concatenate(known)]
        if len(lead) >= _FEWEST:
            clear = np.abs(lead) > CLEAR * scorer.probabilities
            yield Measurement("lead", (np.sign(lead) * clear).mean(), len(lead))

    @staticmethod
    def questions(scorer: Scorer) -> tuple[int, int]:
        times = scorer.time[scorer.test]
        return 0, 2 * len(times) + _OTHERS * len(np.unique(times))

    @classmethod
    def judge(cls, results: Sequence[CaseResult]) -> float | None:
        leads = [each.value for each in results if each.variant != "undirected"]
        return fmean(leads) if leads else None


def with_variant(graph: Graph, variant: Literal["typical", "directed", "undirected"]) -> Dataset:
    dataset = graph.stepped
    if variant == "undirected":
        events, nodes = dataset.events, dataset.stream.graph.nodes
        train = dataset.span("train").rows
        src, dst, time = events.src[train], events.dst[train], events.time[train]
        pairs = np.unique(np.r_[src * nodes + dst, dst * nodes + src], return_inverse=True)[1]
        forward, backward = time * len(pairs) + pairs.reshape(2, -1)
        added = np.flatnonzero(~np.isin(backward, forward))
        mirrored = Events.from_rows(
            np.r_[events.src, dst[added]],
            np.r_[events.dst, src[added]],
            np.r_[events.time, time[added]],
            features=np.r_[events.features, events.features[added]],
        )
        dataset = replace(dataset, stream=replace(dataset.stream, events=mirrored))
    return replace(dataset, probe_training=ProbeTraining(negatives=variant))
