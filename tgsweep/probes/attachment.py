"""The preferential attachment probe."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from tgsweep.data.dataset import Dataset
from tgsweep.data.sources import MAX_GENERATED
from tgsweep.errors import InputError
from tgsweep.probes.base import Case, Chart, Pivot, Probe, Scorer
from tgsweep.probes.graphs import Edges, Graph, stream_of, validation_steps
from tgsweep.probes.groups import Groups
from tgsweep.probes.measurement import Measurement
from tgsweep.settings import OneOrMore, Seeds

_LINKS = 2  # that each node of the first step arrives with
_ATTEMPTS = 1000


class PreferentialAttachment(Probe):
    """Tests whether a model expects new edges at the nodes that already have many."""

    statistics: ClassVar = {"lead": "lead of unseen pairs of high degree"}
    thresholds: ClassVar = (0.15, 0.5)
    chart: ClassVar = Chart("probability", "group", "degree, at least", ("variant",), log="x")
    pivots: ClassVar = (
        Pivot("probability", ("probability", "lead"), ("variant",), ("measure", "group")),
    )

    name: Literal["preferential_attachment"]
    seeds: Seeds = (0, 1, 2, 3, 4)
    nodes: int = Field(1000, ge=20, le=100_000)
    steps: int = Field(100, ge=2, le=10_000)
    edges: OneOrMore[PositiveInt] = (2000, 4000)  # in each step

    @model_validator(mode="after")
    def _feasible(self) -> Self:
        if max(self.edges) > self.nodes**2 / 10:
            raise ValueError("a step can hold a tenth of all pairs at most; lower edges")
        if max(self.edges) * self.steps > MAX_GENERATED:
            raise ValueError(f"this is over the limit of {MAX_GENERATED:,} events")
        return self

    def cases(self, graphs: Sequence[Graph]) -> Iterator[Case]:
        for seed, edges in product(self.seeds, self.edges):
            yield Case("growth", seed, f"{edges} edges", None, partial(self.grow, edges, seed), {})

    def grow(self, edges: int, seed: int) -> Dataset:
        """Generate a Barabási-Albert graph, then steps whose ends are drawn by degree so far."""
        random, validation = np.random.default_rng(seed), validation_steps(self.steps)
        snapshots = [_barabasi_albert(self.nodes, random)]
        degree = np.zeros(self.nodes)
        for _ in range(self.steps + validation):
            degree += np.bincount(snapshots[-1].ravel(), minlength=self.nodes)
            snapshots.append(_by_degree(degree, edges, random))
        return Dataset(stream_of(snapshots, self.nodes), self.steps, self.steps + validation)

    @staticmethod
    def measure(scorer: Scorer) -> Iterator[Measurement]:
        time = next(scorer.times("test"))
        degree = np.bincount(scorer.edges[:, scorer.training].ravel(), minlength=scorer.graph.nodes)
        level, high = np.log2(degree).astype(int), degree > np.median(degree)
        bins = Groups([str(2**each) for each in range(level.max() + 1)], scorer.probabilities)
        halves = Groups(("low", "mixed", "high"), scorer.probabilities)
        # A model has seen the validation steps by now, and may not know an edge from its reverse.
        seen = ((scorer.before(time), -1), (scorer.before(time)[::-1], -1))
        for block in scorer.all_pairs(time):
            kind = block.marked(1 * high[block.src] + high[block.dst], *seen)
            halves.add(kind, block.scores)
            for end in (block.src, block.dst):
                bins.add(np.where(kind < 0, -1, level[end]), block.scores)
        yield from bins.measurements()
        if halves.pairs("high") and halves.pairs("low"):
            lead = halves.advantage(["high"], ["low"], clear=True)
            yield Measurement("lead", lead, halves.pairs("high", "low"))


def _barabasi_albert(nodes: int, random: np.random.Generator) -> Edges:
    """Grow a graph from a star. Edges get random directions, and nodes a random order."""
    ends = [end for leaf in range(1, _LINKS + 1) for end in (0, leaf)]
    for node in range(_LINKS + 1, nodes):
        partners: set[int] = set()
        while len(partners) < _LINKS:
            partners.add(ends[random.integers(len(ends))])
        ends += [end for partner in sorted(partners) for end in (node, partner)]
    return random.permutation(nodes)[random.permuted(np.reshape(ends, (-1, 2)), axis=1).T]


def _by_degree(degree: np.ndarray, count: int, random: np.random.Generator) -> Edges:
    """Draw distinct ordered pairs of two different nodes, each node by its degree."""
    pairs, nodes = np.zeros(0, np.int64), len(degree)
    for _ in range(_ATTEMPTS):
        src, dst = random.choice(nodes, (2, count), p=degree / degree.sum())
        pairs = np.r_[pairs, (src * nodes + dst)[src != dst]]
        pairs = pairs[np.sort(np.unique(pairs, return_index=True)[1])[:count]]
        if len(pairs) == count:
            return np.stack(np.divmod(pairs, nodes))
    raise InputError("preferential_attachment: too few pairs carry the weight; lower `edges`")
