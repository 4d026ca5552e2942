"""The persistence and periodicity probes, which train on repeated snapshots."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from statistics import fmean
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from tgsweep.probes.base import Case, CaseResult, Chart, OnGraphs, Pivot, Scorer
from tgsweep.probes.graphs import Graph
from tgsweep.probes.groups import Groups
from tgsweep.probes.measurement import Measurement
from tgsweep.settings import OneOrMore, Seeds

Repeats = OneOrMore[Annotated[int, Field(ge=2, le=1000)]]
_ACCURACIES = ("balanced accuracy", "phase auroc")


class Persistence(OnGraphs):
    """Tests whether a model reproduces a graph that never changes."""

    statistics: ClassVar = {"balanced accuracy": "balanced accuracy"}
    thresholds: ClassVar = (0.6, 0.95)
    chart: ClassVar = Chart("probability", "size", "repeats", dashes="group", log="x")
    pivots: ClassVar = (
        Pivot("probability", ("probability",), ("dataset", "size"), ("group",)),
        Pivot("accuracy", ("balanced accuracy",), ("dataset",), ("size",)),
    )

    name: Literal["persistence"]
    seeds: Seeds = (0, 1, 2, 3, 4)  # each picks a snapshot
    repeats: Repeats = (10, 20, 50, 100)

    def cases(self, graphs: Sequence[Graph]) -> Iterator[Case]:
        for (graph, seed), repeats in product(self.drawn_from(graphs, self.seeds), self.repeats):
            yield Case(graph.name, seed, "", repeats, partial(graph.repeated, 1, repeats, seed), {})

    @staticmethod
    def measure(scorer: Scorer) -> Iterator[Measurement]:
        time, groups = next(scorer.times("test")), Groups(("seen", "unseen"), scorer.probabilities)
        for block in scorer.all_pairs(time):
            groups.add(block.marked(1, (scorer.at(time), 0)), block.scores)
        yield from groups.measurements()
        if groups.pairs("seen") and groups.pairs("unseen"):
            accuracy = groups.balanced_accuracy(["seen"], ["unseen"])
            yield Measurement("balanced accuracy", accuracy, groups.pairs("seen", "unseen"))


class Periodicity(OnGraphs):
    """Tests whether a model reproduces a graph that cycles through a few snapshots."""

    statistics: ClassVar = {"phase auroc": "AUROC of this phase's edges over the others'"}
    thresholds: ClassVar = (0.6, 0.9)
    chart: ClassVar = Chart("probability", "size", "periods", ("dataset", "variant"), "group", "x")
    pivots: ClassVar = (
        Pivot("probability", ("probability",), ("dataset", "variant", "size", "phase"), ("group",)),
        Pivot("accuracy", _ACCURACIES, ("dataset", "variant"), ("measure", "size")),
    )

    name: Literal["periodicity"]
    seeds: Seeds = (0, 1, 2, 3, 4)  # each picks the first snapshot
    periods: OneOrMore[Annotated[int, Field(ge=2, le=100)]] = (2, 5)
    repeats: Repeats = (10, 20, 50)

    def cases(self, graphs: Sequence[Graph]) -> Iterator[Case]:
        starts = self.drawn_from(graphs, self.seeds)
        for (graph, seed), period, repeats in product(starts, self.periods, self.repeats):
            build = partial(graph.repeated, period, repeats, seed)
            yield Case(graph.name, seed, f"period {period}", repeats, build, {})

    @staticmethod
    def measure(scorer: Scorer) -> Iterator[Measurement]:
        names = always, now, other, never = ("always", "this phase", "other phases", "never")
        cycle = scorer.edges[:, scorer.test]
        _, pair, phases = np.unique(scorer.keys(cycle), return_inverse=True, return_counts=True)
        constant = cycle[:, phases[pair] == len(np.unique(scorer.time[scorer.test]))]
        for phase, time in enumerate(scorer.times("test"), 1):
            groups = Groups(names, scorer.probabilities)
            for block in scorer.all_pairs(time):
                kind = block.marked(3, (cycle, 2), (scorer.at(time), 1), (constant, 0))
                groups.add(kind, block.scores)
            yield from groups.measurements(phase)
            if groups.pairs(now) and groups.pairs(other):
                accuracy = groups.balanced_accuracy([always, now], [other, never])
                yield Measurement("balanced accuracy", accuracy, groups.pairs(*names), phase=phase)
                auroc = (1 + groups.advantage([now], [other])) / 2
                yield Measurement("phase auroc", auroc, groups.pairs(now, other), phase=phase)

    @staticmethod
    def questions(scorer: Scorer) -> tuple[int, int]:
        return len(np.unique(scorer.time[scorer.test])), 0

    @classmethod
    def judge(cls, results: Sequence[CaseResult]) -> float:
        """Average over periods, each at its most repeats, to judge what is learnt in the end."""
        values = []
        for variant in {each.variant: None for each in results}:
            own = [each for each in results if each.variant == variant]
            most = max(each.size or 0 for each in own)
            values.append(fmean(each.value for each in own if each.size == most))
        return fmean(values)
