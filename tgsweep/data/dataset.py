"""Event streams with their node labels, and datasets, which are streams with a split."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from tgsweep.data.sampling_config import Negatives, ProbeTraining
from tgsweep.data.tables.times import Clock
from tgsweep.errors import InputError
from tgsweep.graph.events import Events, GraphInfo, Span
from tgsweep.graph.hashing import checksum
from tgsweep.graph.truth import Truth
from tgsweep.protocols import DYGLIB, DYGLIB_BATCHES, STRICT, ProtocolRules
from tgsweep.settings import digest

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
_FEWEST_EVENTS = 3
_INVERSE = "inverse of "
_QUALIFIED = re.compile(r"([^(]*)\(([^)]*)\)")  # as in Citizen_(Nigeria)


@dataclass(frozen=True)
class Ragged:
    """Rows of unequal length. Row i is `values[offsets[i]:offsets[i + 1]]`."""

    offsets: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Stream:
    """The events and labels that a reader or a generator returns, before any split."""

    events: Events
    labels: np.ndarray  # [N] of str: the user's name for each node
    relation_labels: tuple[str, ...] = ("",)
    first_destination: int = 0
    ticks_per_unit: int = 1
    node_features: np.ndarray | None = None  # [N, F] float32
    split_times: tuple[int, int] | None = None  # where val and test start, if the source says
    truth: Truth | None = None
    dated: bool = False  # times were written as dates, and count in seconds since 1970
    undirected: bool = False
    notes: tuple[str, ...] = ()  # how the source was read, for `inspect`
    cautions: tuple[str, ...] = ()  # what the reader left out, changed or doubted

    @cached_property
    def graph(self) -> GraphInfo:
        return GraphInfo(
            nodes=len(self.labels),
            relations=len(self.relation_labels),
            first_destination=self.first_destination,
            node_features=self.node_feature_table.shape[1],
            edge_features=self.events.features.shape[1],
            origin=int(self.events.time[0]),
            ticks_per_unit=self.ticks_per_unit,
            step=max(1, int(np.gcd.reduce(np.diff(self.events.time)))),
            inverses=self.has_inverses,
            words=0 if self.name_words is None else int(self.name_words.max()) + 1,
        )

    @property
    def sides(self) -> list[np.ndarray]:
        """The node labels: one array, or a bipartite graph's sources and its destinations."""
        return np.split(self.labels, [self.first_destination] * bool(self.first_destination))

    def with_inverses(self) -> Self:
        """Add the inverse (o, r + R, s) of each fact (s, r, o), as history and as a query."""
        events, relations = self.events, self.relation_labels
        both = events.joined(replace(events.reversed(), rel=events.rel + len(relations)))
        inverses = tuple(_INVERSE + name for name in relations)
        return replace(self, events=both, relation_labels=relations + inverses)

    def in_both_directions(self) -> Self:
        """Add the reverse of each event, unless the stream already has every reverse."""
        events, mirror = self.events, self.events.reversed()
        sides = (vars(Events.from_rows(**vars(each))).values() for each in (events, mirror))
        if all(map(np.array_equal, *sides)):
            return self
        return replace(self, events=events.joined(mirror.select(events.src != events.dst)))

    @cached_property
    def has_inverses(self) -> bool:
        """Whether facts have inverses. The content tells, so a stored dataset needs no flag."""
        half = len(self.relation_labels) // 2
        forward, backward = self.relation_labels[:half], self.relation_labels[half:]
        if backward != tuple(_INVERSE + name for name in forward):
            return False
        counts = np.bincount(self.events.rel, minlength=2 * half)
        return bool((counts[:half] == counts[half:]).all())

    @cached_property
    def name_words(self) -> np.ndarray | None:  # [N, 3]
        """Word ids for a knowledge graph's node names: the part before the brackets, the part
        inside them, and the whole of a name without brackets. A missing part is -1."""
        if not self.has_inverses:
            return None
        numbers: dict[str, int] = {}

        def word(text: str) -> int:
            return numbers.setdefault(text.strip("<_ >"), len(numbers))

        matches = ((name, _QUALIFIED.match(name)) for name in self.labels)
        return np.array(
            [(word(m[1]), word(m[2]), -1) if m else (-1, -1, word(name)) for name, m in matches]
        )

    @property
    def node_feature_table(self) -> np.ndarray:
        if self.node_features is None:
            return np.zeros((len(self.labels), 0), np.float32)
        return self.node_features


@dataclass(frozen=True)
class Dataset:
    """A stream with its split into training, validation and test events."""

    stream: Stream
    val_time: int  # the first tick of validation; a split never divides a timestamp
    test_time: int
    given_negatives: Ragged | None = None  # destinations, a row per validation and test event
    official: Negatives | None = None  # the negatives of the benchmark that the dataset is from
    held_out: np.ndarray | None = None  # [N] bool: nodes masked in training
    probe_training: ProbeTraining = field(default_factory=ProbeTraining)
    clock: Clock | None = None

    @property
    def rules(self) -> ProtocolRules:
        """The protocol that the dataset was prepared for, which its checksum covers."""
        if self.held_out is not None:
            return DYGLIB
        return DYGLIB_BATCHES if self.probe_training.cuts_timestamps else STRICT

    def __post_init__(self) -> None:
        for split in SPLITS:
            if self.span(split).size <= 0:
                raise InputError(
                    f"the {split} split is empty: the {len(self.events):,} events have "
                    f"{len(np.unique(self.events.time)):,} distinct times, and a timestamp is "
                    "never divided. Check the time column, or set `split`"
                )
        graph = self.stream.graph
        if graph.destinations < 2:
            raise InputError("there is only one possible destination, so nothing to rank")
        if graph.nodes * graph.relations * max(graph.nodes, len(self.events)) >= 2**62:
            raise InputError("too large: nodes * relations * max(nodes, events) must be below 2^62")

    def require_enough_to_evaluate(self) -> None:
        for split in SPLITS:
            if (size := self.span(split).size) < _FEWEST_EVENTS:
                raise InputError(
                    f"the {split} split has only {size} of the {len(self.events):,} events, and it "
                    f"takes {_FEWEST_EVENTS} to select or compare on. Give more events, or set "
                    "`split`"
                )

    @property
    def events(self) -> Events:
        return self.stream.events

    def span(self, split: Split) -> Span:
        starts = np.searchsorted(self.events.time, [self.val_time, self.test_time]).tolist()
        bounds = [0, *starts, len(self.events)]
        position = SPLITS.index(split)
        return Span(bounds[position], bounds[position + 1])

    @cached_property
    def checksum(self) -> str:
        """A hash of the content, which neither the file's name nor its row order changes."""
        stream, events, given = self.stream, self.events, self.given_negatives
        arrays = [events.src, events.rel, events.dst, events.time, events.features]
        arrays += [stream.node_feature_table, *([given.offsets, given.values] if given else [])]
        arrays += [] if self.held_out is None else [self.held_out]
        arrays += stream.truth or []
        names = [stream.labels.tolist(), stream.relation_labels]
        sizes = [stream.first_destination, stream.ticks_per_unit, self.span("val")]
        probe_training = self.probe_training.model_dump(exclude_defaults=True)
        return digest([checksum(arrays), names, sizes, *[probe_training] * bool(probe_training)])
