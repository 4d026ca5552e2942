"""The tensors that are built once per dataset and shared by all of its trials."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tgsweep.data.dataset import SPLITS, Dataset, Ragged, Split
from tgsweep.data.negatives import dyglib
from tgsweep.data.negatives.pools import Facts
from tgsweep.data.negatives.sampling import Candidates, draw_for_evaluation, from_given
from tgsweep.data.sampling_config import Negatives, ProbeTraining
from tgsweep.data.tables.times import ticks_in
from tgsweep.graph.events import Events, GraphInfo, Span
from tgsweep.graph.hashing import checksum, keyed_hash
from tgsweep.graph.index import EventIndex
from tgsweep.graph.tensors import as_tensor, run_starts, to_arrays, to_device
from tgsweep.graph.truth import Truth
from tgsweep.protocols import STRICT, ProtocolRules


@dataclass(frozen=True)
class Shard:
    """A dataset as tensors: its event index, the rows of each split and its protocol."""

    index: EventIndex
    spans: dict[Split, Span]
    held_out: Tensor | None = None  # [N]
    truth: Truth | None = None
    probe_training: ProbeTraining = field(default_factory=ProbeTraining)
    rules: ProtocolRules = STRICT

    @classmethod
    def build(cls, dataset: Dataset) -> Self:
        stream = dataset.stream
        index = EventIndex.build(stream.events, stream.graph, stream.node_feature_table)
        if stream.name_words is not None:
            index = replace(index, name_words=as_tensor(stream.name_words))
        held_out = None if dataset.held_out is None else as_tensor(dataset.held_out)
        spans = {split: dataset.span(split) for split in SPLITS}
        return cls(index, spans, held_out, stream.truth, dataset.probe_training, dataset.rules)

    def without_held_out(self) -> "Shard":
        """The shard to train on. Under DyGLib's protocol, it has no event of a held-out node."""
        if (held_out := self.held_out) is None:
            return self

        def build() -> Shard:
            index, facts = self.index, Facts.of(self.index, self.spans["train"])
            kept = (~(held_out[facts.src] | held_out[facts.dst])).nonzero()[:, 0]
            columns = (index.src, index.rel, index.dst, index.time, index.edge_features)
            events = Events(*(each[kept].cpu().numpy() for each in columns))
            return self._training_on(events, index.graph)

        return self.index.derived("without held out", build)

    def collapsed(self) -> "Shard":
        """A shard of the distinct triples of the training split, all at time 0."""

        def build() -> Shard:
            graph, facts = self.index.graph, Facts.of(self.index, self.spans["train"])
            src, rel, dst = graph.unpack(facts.triples(graph).unique().cpu().numpy())
            events = Events.from_rows(src, dst, np.zeros_like(src), rel)
            return self._training_on(events, replace(graph, origin=0, edge_features=0))

        return self.index.derived("collapsed", build)

    def _training_on(self, events: Events, graph: GraphInfo) -> "Shard":
        built = EventIndex.build(events, graph, self.index.node_features[:-1].cpu().numpy())
        index = to_device(to_arrays(built), self.index.device)
        return replace(self, index=index, spans={"train": Span(0, len(events))})

    @property
    def host_time(self) -> np.ndarray:
        """The event times [E] on the CPU, to plan steps without waiting for the device."""
        return self.index.derived("host time", lambda: self.index.time.cpu().numpy())


@dataclass(frozen=True)
class EvalSet:
    """The queries of one split, with their answers and negatives. Models never see it."""

    split: Split
    facts: Facts
    recurring_pair: Tensor  # [Q]: (src, dst) occurs in training, under any relation
    new_node: Tensor  # [Q]: src or dst does not occur in training
    never_seen: Tensor  # [Q]: (src, dst) does not occur before the query, under any relation
    candidates: Candidates | None  # None: all destinations
    checksum: str
    filled: float  # the share of negatives that are random because their pool ran short

    @classmethod
    def build(
        cls, shard: Shard, split: Split, negatives: Negatives, given: Ragged | None = None
    ) -> Self:
        index, graph, span = shard.index, shard.index.graph, shard.spans[split]
        training, train_stop = shard.without_held_out(), shard.spans["train"].stop
        facts, train = Facts.of(index, span), Facts.of(training.index, training.spans["train"])
        if negatives.horizon is not None:
            facts = _within(facts, index, ticks_in(negatives.horizon, graph.ticks_per_unit))
        kept = _sample(facts, graph, negatives) if negatives.share < 1 else None
        # A draw of whole pairs must know every true pair of its time, so it is thinned afterwards.
        if kept is not None and negatives.replace == "destination" and negatives.sampler != "given":
            facts, kept = _selected(facts, kept), None

        candidates, filled = None, 0.0
        if not shard.rules.checks_negatives:
            candidates, filled = dyglib.draw(index, span, negatives)
        elif negatives.sampler == "given":
            assert given, "the plan checks that the dataset has them"
            rows = Span(span.start - train_stop, span.stop - train_stop)
            candidates = from_given(graph, facts, given, rows)
        elif negatives.sampler != "all":
            candidates, filled = draw_for_evaluation(index, facts, negatives, train_stop)
        if kept is not None and candidates:
            facts, candidates = _selected(facts, kept), candidates.select(kept)

        seen = torch.zeros(graph.nodes, dtype=torch.bool)
        seen[train.src] = seen[train.dst] = True
        known = np.sort((train.src * graph.nodes + train.dst).numpy())
        pairs = (facts.src * graph.nodes + facts.dst).numpy()
        found = known[np.searchsorted(known, pairs).clip(max=len(known) - 1)]
        recurring, new_node = torch.from_numpy(found == pairs), ~(seen[facts.src] & seen[facts.dst])
        content = [facts.triples(graph), facts.time]
        content += [candidates.triples, candidates.rival] if candidates else []
        digest = checksum(tensor.numpy() for tensor in content)
        never_seen = _never_seen(index, facts)
        return cls(split, facts, recurring, new_node, never_seen, candidates, digest, filled)


def _never_seen(index: EventIndex, facts: Facts) -> Tensor:
    src, _, dst = index.graph.unpack(index.triples)
    pairs, pair = (src * index.graph.nodes + dst).unique(return_inverse=True)
    times = index.time[index.first_events()]
    first = torch.empty_like(pairs).scatter_reduce_(0, pair, times, "amin", include_self=False)
    return first[torch.searchsorted(pairs, facts.src * index.graph.nodes + facts.dst)] >= facts.time


def _selected(facts: Facts, rows: Tensor) -> Facts:
    return Facts(facts.src[rows], facts.rel[rows], facts.dst[rows], facts.time[rows])


def _within(facts: Facts, index: EventIndex, horizon: int) -> Facts:
    """Keep one fact per triple and interval of `horizon` ticks, timed at the interval's start."""
    start = facts.time - (facts.time - facts.time[0]) % horizon
    triples = facts.triples(index.graph)
    order = triples.argsort(stable=True)
    order = order[start[order].argsort(stable=True)]
    kept = order[run_starts(start[order], triples[order])]
    return Facts(facts.src[kept], facts.rel[kept], facts.dst[kept], start[kept])


def _sample(facts: Facts, graph: GraphInfo, negatives: Negatives) -> Tensor:
    """Mark a share of the distinct (time, src, rel), each with all its answers, for filtering."""
    group = facts.groups(facts.subjects(graph))
    draws = keyed_hash(torch.arange(int(group.max()) + 1), negatives.seed)
    return draws[group] <= draws.kthvalue(math.ceil(negatives.share * len(draws))).values
