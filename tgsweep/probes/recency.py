"""The recency probe."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from tgsweep.data.dataset import Dataset
from tgsweep.data.sampling_config import ProbeTraining
from tgsweep.errors import InputError
from tgsweep.graph.events import ordered_pair
from tgsweep.probes.base import Case, Chart, OnGraphs, Pivot, Scorer
from tgsweep.probes.graphs import Graph, stream_of
from tgsweep.probes.groups import Groups
from tgsweep.probes.measurement import Measurement
from tgsweep.settings import Scalar, Seeds

_FEWEST_EDGES = 20  # in a step
# No step says anything about another, so validation has nothing to choose by.
_UNVALIDATED: dict[str, Scalar] = {"stop_on": "loss", "select": False}


class Recency(OnGraphs):
    """Tests whether a recently seen edge outscores one seen long ago, all else being equal."""

    statistics: ClassVar = {"lead": "lead of late edges over early ones"}
    thresholds: ClassVar = (0.15, 0.5)
    chart: ClassVar = Chart("probability", "group", "step last seen")
    pivots: ClassVar = (
        Pivot("probability", ("probability", "lead"), ("dataset",), ("measure", "group")),
    )

    name: Literal["recency"]
    seeds: Seeds = (0, 1, 2, 3, 4)
    steps: int = Field(10, ge=3, le=1000)

    def cases(self, graphs: Sequence[Graph]) -> Iterator[Case]:
        for graph, seed in self.drawn_from(graphs, self.seeds):
            build = partial(disjoint, graph, self.steps, seed)
            yield Case(graph.name, seed, "", None, build, _UNVALIDATED)

    @staticmethod
    def measure(scorer: Scorer) -> Iterator[Measurement]:
        time = next(scorer.times("val"))
        steps = list(map(str, range(time)))
        groups, third = Groups(steps, scorer.probabilities), len(steps) // 3
        groups.add(scorer.time[scorer.training], scorer.score(time, scorer.before(time)))
        yield from groups.measurements()
        early, late = steps[:third], steps[-third:]
        lead = groups.advantage(late, early, clear=True)
        yield Measurement("lead", lead, groups.pairs(*early, *late))

    @staticmethod
    def questions(scorer: Scorer) -> tuple[int, int]:
        return 0, scorer.training.stop


def disjoint(graph: Graph, steps: int, seed: int) -> Dataset:
    """Draw uniform pairs low < high, none twice, with as many per step as the graph's median step.
    The two steps after training only fill the splits: the probe measures before them."""
    nodes = graph.stream.graph.nodes
    size = max(_FEWEST_EDGES, int(np.median([edges.shape[1] for edges in graph.snapshots])))
    possible = nodes * (nodes - 1) // 2
    if (steps + 2) * size > possible:
        raise InputError(
            f"{graph.name} has too few nodes for {steps + 2} disjoint steps of {size:,} pairs; "
            "give the recency probe fewer `steps`, or the dataset a narrower `probe_step`"
        )
    drawn = np.random.default_rng(seed).choice(possible, (steps + 2, size), replace=False)
    stream = stream_of([np.stack(ordered_pair(step)) for step in drawn], nodes)
    return Dataset(stream, steps, steps + 1, probe_training=ProbeTraining(negatives="unseen"))
