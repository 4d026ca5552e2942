"""The graphs that probes start from, divided into time steps and snapshots."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from tgsweep.data.dataset import Dataset, Stream
from tgsweep.data.sampling_config import ProbeTraining
from tgsweep.data.sources import Conversations, DatasetConfig, SplitRule
from tgsweep.data.splits import split_and_transform
from tgsweep.data.synthetic import conversations
from tgsweep.data.tables.times import ticks_in
from tgsweep.errors import InputError, about
from tgsweep.graph.events import Events

Edges = np.ndarray  # [2, M]: sources and destinations
STEPS = 30
_FEW_TIMESTAMPS = 100  # with up to this many, each timestamp is a step
_FEWEST_EDGES = 10  # in a snapshot worth repeating


@dataclass(frozen=True)
class Graph:
    """One of the sweep's datasets, from which a probe builds its own."""

    name: str
    data_seed: int | None
    source: Stream | None  # None in a dry run, for a file that is still to be fetched
    step: float | None = None  # in the source's time unit
    bipartite: bool = False

    @cached_property
    def stream(self) -> Stream:
        """The source's events without relations or inverses."""
        assert self.source
        events, graph = self.source.events, self.source.graph
        if graph.relations > 1:
            kept = events.rel < graph.directions // 2
            columns = (events.src, events.dst, events.time, events.features)
            src, dst, time, features = (each[kept] for each in columns)
            events = Events.from_rows(src, dst, time, features=features)
        return replace(self.source, events=events, relation_labels=("",), truth=None)

    @cached_property
    def width(self) -> int:
        """The width of a time step, in ticks."""
        time = self.stream.events.time
        if self.step is not None:
            return ticks_in(self.step, self.stream.ticks_per_unit)
        if np.count_nonzero(np.diff(time)) < _FEW_TIMESTAMPS:
            return self.stream.graph.step
        return -(int(time[0] - time[-1]) // STEPS)

    @property
    def is_discrete(self) -> bool:
        """Whether its steps are no coarser than its timestamps."""
        return self.source is not None and self.width <= self.stream.graph.step

    @classmethod
    def stand_in(cls) -> Self:
        """Generate conversations in which 90% of messages follow a fixed order of the nodes."""
        options: dict[str, Any] = {"nodes": 200, "events": 9000, "active_share": 0.3}
        sizes = Conversations(name="generated", generator="conversations", loyalty=0.8, **options)
        stream, random = conversations.generate(sizes, seed=0), np.random.default_rng(1)
        src, dst, time = stream.events.src, stream.events.dst, stream.events.time
        turned = (src > dst) != (random.random(len(time)) < 0.1)
        events = Events.from_rows(np.where(turned, dst, src), np.where(turned, src, dst), time)
        return cls(sizes.name, None, replace(stream, events=events))

    def split(self, discrete: bool = True, **transforms: Any) -> Dataset:
        """Split 70/15/15 by steps, so that every variant has the same events in each split."""
        with about(f"{self.name}, in the probes' time steps"):
            rule = SplitRule(by="steps", step=None if discrete else self.width)
            width = self.width if discrete else None
            config = DatasetConfig(name=self.name, split=rule, discretise=width, **transforms)
            dataset = split_and_transform(replace(self.stream, ticks_per_unit=1), config)
        unit = 1 if discrete else self.stream.ticks_per_unit
        return replace(dataset, stream=replace(dataset.stream, ticks_per_unit=unit))

    @cached_property
    def stepped(self) -> Dataset:
        """The dataset in discrete time steps, with each pair at most once in a step."""
        return self.split(deduplicate=True)

    @cached_property
    def snapshots(self) -> list[Edges]:
        events = self.stepped.events
        starts = np.flatnonzero(np.diff(events.time)) + 1
        return np.split(np.stack([events.src, events.dst]), starts, axis=1)

    def repeated(self, period: int, repeats: int, seed: int) -> Dataset:
        """Repeat `period` consecutive snapshots from a random start, on their own nodes only.
        After `repeats` periods of training, one is for validation and one for the test."""
        large = np.array([edges.shape[1] >= _FEWEST_EDGES for edges in self.snapshots])
        starts = [at for at in range(len(large) - period + 1) if large[at : at + period].all()]
        if not starts:
            raise InputError(
                f"{self.name} has no {period} time steps in a row with {_FEWEST_EDGES} pairs each; "
                "give it a wider `probe_step`"
            )
        start = np.random.default_rng(seed).choice(starts)
        cycle = self.snapshots[start : start + period]
        nodes = np.unique(np.concatenate(cycle, axis=1))
        stream = replace(
            stream_of([nodes.searchsorted(edges) for edges in cycle] * (repeats + 2), len(nodes)),
            labels=self.stream.labels[nodes],
            first_destination=int(nodes.searchsorted(self.stream.first_destination)),
            node_features=self.stream.node_feature_table[nodes],
        )
        # Memory that took in two small steps at once could never tell their phase.
        training, val_time = ProbeTraining(every_step=True), repeats * period
        return Dataset(stream, val_time, val_time + period, probe_training=training)


def stream_of(snapshots: Sequence[Edges], nodes: int) -> Stream:
    """Join snapshots into a stream, at times 0, 1, 2 and so on."""
    src, dst = np.concatenate(snapshots, axis=1)
    time = np.repeat(np.arange(len(snapshots)), [edges.shape[1] for edges in snapshots])
    return Stream(Events.from_rows(src, dst, time), np.arange(nodes).astype(str).astype(object))


def validation_steps(training_steps: int) -> int:
    return max(1, round(0.21 * training_steps))  # the paper's 21 to 100
