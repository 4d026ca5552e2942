"""The homophily probe."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from tgsweep.data.dataset import Dataset
from tgsweep.data.sources import MAX_GENERATED
from tgsweep.probes.base import Case, CaseResult, Chart, Pivot, Probe, Scorer
from tgsweep.probes.graphs import Graph, stream_of, validation_steps
from tgsweep.probes.groups import Groups
from tgsweep.probes.measurement import Measurement
from tgsweep.settings import Seeds

_GROUPS = ("0-0", "0-1", "1-1")
_TOP_SHARES = (0.001, 0.01, 0.1)  # of nodes², so 1,000 to 100,000 edges of the paper's graphs
_TOP_MEASURES = tuple(f"top {share:.1%}" for share in _TOP_SHARES)


class Homophily(Probe):
    """Tests whether a model prefers edges within or between groups as a block model does."""

    statistics: ClassVar = {
        "agreement": "agreement with the true odds ratio",
        "lead": "lead of the likelier kind of edge",
    }
    thresholds: ClassVar = (0.25, 0.75)
    chart: ClassVar = Chart("probability", "group", "groups of the two nodes", ("variant",))
    pivots: ClassVar = (
        Pivot("probability", ("probability", "predicted"), ("variant",), ("measure", "group")),
        Pivot("top", _TOP_MEASURES, ("variant",), ("measure", "group")),
    )

    name: Literal["homophily"]
    seeds: Seeds = (0, 1, 2, 3, 4)
    nodes: int = Field(1000, ge=20, le=100_000)
    steps: int = Field(100, ge=2, le=10_000)
    likely: float = Field(0.005, gt=0, le=0.5)  # the chance of each ordered pair in each step
    unlikely: float = Field(0.001, gt=0)

    @model_validator(mode="after")
    def _feasible(self) -> Self:
        if self.likely < 1.5 * self.unlikely:
            raise ValueError("likely must be at least 1.5 times unlikely")
        if self.nodes**2 * self.unlikely < 20:
            raise ValueError(
                "a step would have hardly any unlikely edges; raise nodes or the chances"
            )
        if self.nodes**2 * self.likely * self.steps > MAX_GENERATED:
            raise ValueError(f"this is over the limit of {MAX_GENERATED:,} events")
        return self

    def cases(self, graphs: Sequence[Graph]) -> Iterator[Case]:
        chances = {
            "homophilic": (self.likely, self.unlikely),
            "heterophilic": (self.unlikely, self.likely),
        }
        for seed, variant in product(self.seeds, chances):
            build = partial(self.blocks, *chances[variant], seed)
            yield Case("blocks", seed, variant, None, build, {})

    def blocks(self, within: float, between: float, seed: int) -> Dataset:
        random, validation = np.random.default_rng(seed), validation_steps(self.steps)
        group, highest = random.permutation(self.nodes) % 2, max(within, between)

        def snapshot() -> np.ndarray:  # every pair at the higher chance, thinned to its own
            count = random.binomial(self.nodes**2, highest)
            pairs = random.choice(self.nodes**2, count, replace=False)
            src, dst = edges = np.stack(np.divmod(pairs, self.nodes))
            chance = np.where(group[src] == group[dst], within, between) * (src != dst)
            return edges[:, random.random(len(pairs)) * highest < chance]

        stream = stream_of([snapshot() for _ in range(self.steps + validation + 1)], self.nodes)
        stream = replace(stream, node_features=np.eye(2, dtype=np.float32)[group])
        return Dataset(stream, self.steps, self.steps + validation)

    @staticmethod
    def measure(scorer: Scorer) -> Iterator[Measurement]:
        group, groups = scorer.node_features.argmax(1), Groups(_GROUPS, scorer.probabilities)
        tops = [max(1, round(share * len(group) ** 2)) for share in _TOP_SHARES]
        leaders = _Leaders(max(tops))
        for block in scorer.all_pairs(next(scorer.times("test"))):
            kind = block.marked(group[block.src] + group[block.dst])
            groups.add(kind, block.scores)
            leaders.add(kind[kind >= 0], block.scores[kind >= 0])
        yield from groups.measurements()
        for measure, top in zip(_TOP_MEASURES, tops, strict=True):
            for name, part in zip(_GROUPS, leaders.shares(top), strict=True):
                yield Measurement(measure, part, top, name)

        # Compare each group's own pairs with the mixed pairs, and report the worse of the two.
        pairs = groups.pairs(*_GROUPS)
        seen = np.bincount(group[scorer.edges[:, scorer.training]].sum(0), minlength=3)
        within = (seen[0] + seen[2]) / groups.pairs("0-0", "1-1")
        true = math.log(within / (seen[1] / groups.pairs("0-1")))
        leads = [groups.advantage([like], ["0-1"]) for like in ("0-0", "1-1")]
        yield Measurement("lead", min(lead * np.sign(true) for lead in leads), pairs)
        if scorer.probabilities:
            means = np.array([groups.mean(name) for name in _GROUPS]).clip(1e-12, 1 - 1e-12)
            logits = np.log(means / (1 - means))
            ratios = ((logits[[0, 2]] - logits[1]) / true).clip(0)
            yield Measurement("agreement", min(min(ratios), 1 / max(1, *ratios)), pairs)

    @classmethod
    def judge(cls, results: Sequence[CaseResult]) -> float:
        return min(each.value for each in results)


class _Leaders:
    """The highest distinct scores so far, with how many pairs of each kind have them."""

    def __init__(self, most: int) -> None:
        self._most, self._negated, self._counts = most, np.zeros(0), np.zeros((0, len(_GROUPS)))

    def add(self, kind: np.ndarray, scores: np.ndarray) -> None:
        negated, level = np.unique(np.r_[self._negated, -scores], return_inverse=True)
        earlier, fresh = np.split(level, [len(self._negated)])
        cells = np.bincount(fresh * 3 + kind, minlength=3 * len(negated))
        counts = cells.reshape(-1, 3).astype(float)
        counts[earlier] += self._counts
        self._negated, self._counts = negated[: self._most], counts[: self._most]

    def shares(self, top: int) -> np.ndarray:
        """Each kind's share of the `top` pairs. Pairs tied at the cut share the last places."""
        sizes = self._counts.sum(1)
        return ((top - (sizes.cumsum() - sizes)) / sizes).clip(0, 1) @ self._counts / top
