"""The time granularity probe."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from statistics import fmean
from typing import ClassVar, Literal

from tgsweep.probes.base import Case, CaseResult, Chart, OnGraphs, Pivot, Scorer
from tgsweep.probes.graphs import Graph
from tgsweep.probes.measurement import Measurement

VARIANTS = {
    "continuous": {"discrete": False},
    "discrete": {},
    "flat": {"flatten": True},
    "discrete, deduplicated": {"deduplicate": True},
    "flat, deduplicated": {"flatten": True, "deduplicate": True},
}
_GAIN = 0.01  # in AUROC


class Granularity(OnGraphs):
    """Tests whether finer times help, on one split with continuous, discrete and flat times."""

    statistics: ClassVar = {"auroc": "share of refinements that gain"}
    thresholds: ClassVar = (0.4, 0.9)
    chart: ClassVar = Chart("auroc", "variant", "time")
    pivots: ClassVar = tuple(
        Pivot(each, (each,), ("dataset",), ("variant",)) for each in ("auroc", "ap")
    )
    contrasts: ClassVar = {
        "discrete": "continuous",
        "flat": "discrete",
        "discrete, deduplicated": "discrete",
        "flat, deduplicated": "flat",
    }

    name: Literal["granularity"]

    def cases(self, graphs: Sequence[Graph]) -> Iterator[Case]:
        for graph in self.chosen(graphs):
            for variant, options in VARIANTS.items():
                if variant == "continuous" and graph.is_discrete:
                    continue
                build = partial(graph.split, **options)
                yield Case(graph.name, graph.data_seed, variant, None, build, {})

    @staticmethod
    def measure(scorer: Scorer) -> Iterator[Measurement]:
        return scorer.test_metrics()

    @classmethod
    def judge(cls, results: Sequence[CaseResult]) -> float | None:
        by_variant = {each.variant: each for each in results}
        order = ("flat", "discrete", "continuous")
        levels = (by_variant[each] for each in order if each in by_variant)
        gains = [_gains(*step) for step in pairwise(levels)]
        return fmean(gains) if gains else None


def _gains(coarser: CaseResult, finer: CaseResult) -> bool:
    # An AUROC's variance is at most a proportion's.
    variance = sum(each.value * (1 - each.value) / each.pairs for each in (coarser, finer))
    return finer.value - coarser.value >= max(_GAIN, 2 * math.sqrt(variance))
