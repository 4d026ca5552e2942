"""The density probe."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from tgsweep.probes.base import Case, CaseResult, Chart, OnGraphs, Pivot, Scorer
from tgsweep.probes.graphs import Graph
from tgsweep.probes.groups import probability
from tgsweep.probes.measurement import Measurement
from tgsweep.settings import OneOrMore

_TARGETS = ("training density", "true density")
_DENSITIES = ("predicted density", "expected density", *_TARGETS)


class Density(OnGraphs):
    """Tests whether a model's probabilities match the graph's density, at any negative ratio."""

    statistics: ClassVar = {"agreement": "least agreement with the true density"}
    thresholds: ClassVar = (0.2, 0.5)
    needs_probabilities: ClassVar = True
    chart: ClassVar = Chart(
        "predicted density", "size", "negatives per event", log="xy", references=_TARGETS
    )
    pivots: ClassVar = (Pivot("densities", _DENSITIES, ("dataset", "size"), ("measure",)),)

    name: Literal["density"]
    ratios: OneOrMore[Annotated[int, Field(ge=1, le=1024)]] = (1, 2, 4, 8, 16, 32)

    def cases(self, graphs: Sequence[Graph]) -> Iterator[Case]:
        for graph in self.chosen(graphs):
            for ratio in self.ratios:
                build = partial(getattr, graph, "stepped")
                yield Case(graph.name, graph.data_seed, "", ratio, build, {"negative_ratio": ratio})

    @staticmethod
    def measure(scorer: Scorer) -> Iterator[Measurement]:
        if not scorer.probabilities:
            return
        time, totals = next(scorer.times("test")), np.zeros(3)
        for block in scorer.all_pairs(time):
            scores = block.scores[block.src != block.dst]
            totals += len(scores), (scores > 0).sum(), probability(scores).sum()
        pairs, (predicted, expected) = int(totals[0]), totals[1:] / totals[0]
        true = np.not_equal(*scorer.at(time)).sum() / pairs
        yield Measurement("predicted density", predicted, pairs)
        yield Measurement("expected density", expected, pairs)
        yield Measurement("true density", true, pairs)
        if scorer.negative_ratio:
            yield Measurement("training density", 1 / (1 + scorer.negative_ratio), pairs)
        if true:
            yield Measurement("agreement", min(expected, true) / max(expected, true), pairs)

    @classmethod
    def judge(cls, results: Sequence[CaseResult]) -> float:
        return min(each.value for each in results)
