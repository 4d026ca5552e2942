"""Sorted views of an event stream, which make each lookup a binary search and a gather."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from tgsweep.graph.events import Events, GraphInfo
from tgsweep.graph.facts import FactTable
from tgsweep.graph.tensors import as_tensor


@dataclass(frozen=True)
class EventIndex:
    """The index of a whole stream, future included. The runner keeps it; models get a `History`.

    A key is `owner * E + event`. Keys sort by owner and then by time, so the position of
    `owner * E + n` marks the end of that owner's share of the first n events.
    """

    graph: GraphInfo
    src: Tensor  # [E]
    rel: Tensor  # [E]
    dst: Tensor  # [E]
    time: Tensor  # [E]
    edge_features: Tensor  # [E + 1, F]; the last row is zero, for padding
    node_features: Tensor  # [N + 1, F]; likewise
    contact_keys: Tensor  # [2E]: every event under both endpoints
    contact_nodes: Tensor  # [2E]: the other endpoint
    contact_starts: Tensor  # [N + 1]: where each node's contacts begin
    triples: Tensor  # [P]: the distinct (src, rel, dst), sorted
    occurrence_keys: Tensor  # [E]: every event under its position in `triples`
    name_words: Tensor | None = None  # [N, 3], in a knowledge graph: see `Stream.name_words`
    _derived: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def build(cls, events: Events, graph: GraphInfo, node_features: np.ndarray) -> Self:
        size = len(events)
        event = np.arange(size)
        contacts = np.sort(np.concatenate([events.src * size + event, events.dst * size + event]))
        owner, listed = np.divmod(contacts, size)
        other = (events.src + events.dst)[listed] - owner
        starts = np.searchsorted(owner, np.arange(graph.nodes + 1))
        del owner, listed
        triples = graph.triple(events.src, events.rel, events.dst)
        triples, position = np.unique(triples, return_inverse=True)
        columns = (events.src, events.rel, events.dst, events.time)
        features = (np.pad(each, ((0, 1), (0, 0))) for each in (events.features, node_features))
        lookups = (contacts, other, starts, triples, np.sort(position * size + event))
        return cls(graph, *map(as_tensor, (*columns, *features, *lookups)))

    def __len__(self) -> int:
        return len(self.time)

    @property
    def device(self) -> torch.device:
        return self.time.device

    def derived[Table](self, key: Hashable, build: Callable[[], Table]) -> Table:
        """Builds a table on first use, and then shares it among all trials."""
        if key not in self._derived:
            self._derived[key] = build()
            if self.device.type == "cuda":  # trials on other streams will read it
                torch.cuda.current_stream().synchronize()
        return self._derived[key]

    def latest[Table](self, kind: Hashable, key: Hashable, build: Callable[[], Table]) -> Table:
        """Caches like `derived`, but only one table of a kind, as it depends on trial settings."""
        if self._derived.get(kind) != key:
            self._derived.pop((kind, self._derived.get(kind)), None)
            self._derived[kind] = key
        return self.derived((kind, key), build)

    @property
    def facts(self) -> FactTable:
        columns = (self.src, self.rel, self.dst, self.time)
        return self.derived("facts", lambda: FactTable(self.graph, *columns))

    def undirected(self) -> "EventIndex":
        """Returns the index of the same events, each from its lower node to its higher."""

        def build() -> "EventIndex":
            low, high = self.src.minimum(self.dst), self.src.maximum(self.dst)
            return self._relabelled(self.graph, low, self.rel, high)

        return self.derived("undirected", build)

    def without_relations(self) -> "EventIndex":
        """Returns the index of the same events, all with the relation 0."""

        def build() -> "EventIndex":
            graph = replace(self.graph, relations=1, inverses=False)
            return self._relabelled(graph, self.src, torch.zeros_like(self.rel), self.dst)

        return self if self.graph.relations == 1 else self.derived("without relations", build)

    def _relabelled(self, graph: GraphInfo, src: Tensor, rel: Tensor, dst: Tensor) -> Self:
        """Each event must keep its two nodes, so that the contacts stay as they are."""
        triples, position = graph.triple(src, rel, dst).unique(return_inverse=True)
        keys = (position * len(self) + torch.arange(len(self), device=self.device)).sort().values
        return replace(
            self, graph=graph, src=src, rel=rel, dst=dst, triples=triples, occurrence_keys=keys
        )

    def first_events(self) -> Tensor:  # [P]
        """Returns the event in which each of `triples` first occurs."""

        def build() -> Tensor:
            owners = torch.arange(len(self.triples), device=self.device) * len(self)
            return self.occurrence_keys[torch.searchsorted(self.occurrence_keys, owners)] - owners

        return self.derived("first events", build)
