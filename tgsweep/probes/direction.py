"""Does the model tell an edge from its reverse, as it is trained or once it is shown reverses?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from tgsweep.data.dataset import Dataset
from tgsweep.data.sampling_config import ProbeTraining
from tgsweep.graph.events import Events
from tgsweep.probes.base import Case, CaseResult, Chart, OnGraphs, Pivot
from tgsweep.probes.graphs import Graph
from tgsweep.probes.groups import CLEAR, Groups, probability
from tgsweep.probes.measurement import Measurement

if TYPE_CHECKING:
    from tgsweep.probes.scorer import ProbeScorer

_GROUPS = ("edges", "both directions", "reverse edges", "other")
_GAPS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1)
_OTHERS = 2000  # random pairs in each test step
_FEWEST = 20  # edges with a known direction


class Direction(OnGraphs):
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
                yield Case(
                    graph.name, graph.data_seed, variant, None, partial(taught, graph, variant), {}
                )

    @staticmethod
    def measure(scorer: "ProbeScorer") -> Iterator[Measurement]:
        groups, random = Groups(_GROUPS, scorer.probabilities), np.random.default_rng(0)
        forward, backward, known = [], [], []
        for time in scorer.times("test"):
            true, earlier = scorer.keys(scorer.at(time)), scorer.keys(scorer.before(time))
            edges = scorer.at(time)[:, np.not_equal(*scorer.at(time))]
            mutual = np.isin(scorer.keys(edges[::-1]), true)
            one_way, others = (
                edges[:, ~mutual],
                random.integers(scorer.graph.nodes, size=(2, _OTHERS)),
            )
            unrelated = ~np.isin(scorer.keys(others), np.r_[true, scorer.keys(edges[::-1])])
            asked = (
                one_way,
                edges[:, mutual],
                one_way[::-1],
                others[:, unrelated & np.not_equal(*others)],
            )
            group = np.repeat(np.arange(len(asked)), [each.shape[1] for each in asked])
            groups.add(group, scores := scorer.score(time, np.concatenate(asked, axis=1)))
            forward.append(scores[group == 0])
            backward.append(scores[group == 2])
            known.append(
                np.isin(scorer.keys(one_way), earlier)
                & ~np.isin(scorer.keys(one_way[::-1]), earlier)
            )
        yield from groups.measurements()
        ahead, behind = np.concatenate(forward), np.concatenate(backward)
        if scorer.probabilities and len(ahead):
            gaps = np.abs(probability(ahead) - probability(behind))
            yield from (
                Measurement("share within", (gaps <= gap).mean(), len(gaps), str(gap))
                for gap in _GAPS
            )
        # Only where the past, too, runs this way alone: elsewhere a reply may be the better guess.
        lead = (ahead - behind)[np.concatenate(known)]
        if len(lead) >= _FEWEST:
            clear = np.abs(lead) > CLEAR * scorer.probabilities
            yield Measurement("lead", (np.sign(lead) * clear).mean(), len(lead))

    @staticmethod
    def questions(scorer: "ProbeScorer") -> tuple[int, int]:
        times = scorer.time[scorer.test]
        return 0, 2 * len(times) + _OTHERS * len(np.unique(times))

    @classmethod
    def judge(cls, results: Sequence[CaseResult]) -> float | None:
        leads = [each.value for each in results if each.variant != "undirected"]
        return fmean(leads) if leads else None


def taught(graph: Graph, variant: Literal["typical", "directed", "undirected"]) -> Dataset:
    dataset = graph.stepped
    if variant == "undirected":
        events, train, nodes = (
            dataset.events,
            dataset.span("train").rows,
            dataset.stream.graph.nodes,
        )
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
