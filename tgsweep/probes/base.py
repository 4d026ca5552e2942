"""The base classes of probes. A probe has graphs to train on, measurements and a verdict rule.

Only `scorer` imports PyTorch, so a config can be checked and planned without it.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from pydantic import Field

from tgsweep.data.dataset import Dataset
from tgsweep.probes.graphs import Graph
from tgsweep.probes.measurement import Measurement
from tgsweep.settings import Name, OneOrMore, Scalar, Seeds, Settings

if TYPE_CHECKING:
    from tgsweep.probes.scorer import ProbeScorer

Verdict = Literal["yes", "limited", "no", "n/a"]
type Scorer = ProbeScorer  # evaluated lazily, so a probe can use it without importing PyTorch


class Case(NamedTuple):
    """One graph of a probe, with the way to train on it."""

    dataset: str
    data_seed: int | None
    variant: str
    size: int | None  # what the probe varies: repeats, or negatives per event
    build: Callable[[], Dataset]
    params: dict[str, Scalar]  # for the models that have them


class CaseResult(NamedTuple):
    """The value of the judged measure in one case."""

    variant: str
    size: int | None
    value: float
    pairs: int


class Chart(NamedTuple):
    """A chart with a line for each model. Its fields name a measure and columns of probes.csv."""

    measure: str
    x: str
    x_label: str
    panels: tuple[str, ...] = ("dataset",)
    dashes: str | None = None
    log: Literal["", "x", "y", "xy"] = ""
    references: tuple[str, ...] = ()  # measures that are the same for every model


class Pivot(NamedTuple):
    """A table of means over runs, with a row for each model."""

    name: str
    measures: tuple[str, ...]
    rows: tuple[str, ...]
    columns: tuple[str, ...]


class Probe(Settings):
    """A test of whether a model learns one property of temporal graphs."""

    # The scorecard's name for each measure. The first of them that was measured is judged.
    statistics: ClassVar[dict[str, str]]
    thresholds: ClassVar[tuple[float, float]]  # the lowest values for "limited" and for "yes"
    needs_probabilities: ClassVar[bool] = False
    chart: ClassVar[Chart]
    pivots: ClassVar[tuple[Pivot, ...]]
    contrasts: ClassVar[dict[str, str]] = {}  # for a variant, the one that it is tested against

    name: str
    models: OneOrMore[Name] | None = None  # labels; by default all
    runs: Seeds | None = None  # training seeds; by default the sweep's
    params: dict[str, Scalar] = Field(default_factory=dict)  # for the models that have them

    @classmethod
    def expand(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given

    @abstractmethod
    def cases(self, graphs: Sequence[Graph]) -> Iterator[Case]:
        """Yield the cases to train on. `graphs` are the sweep's datasets."""

    @staticmethod
    @abstractmethod
    def measure(scorer: Scorer) -> Iterator[Measurement]: ...

    @staticmethod
    def questions(scorer: Scorer) -> tuple[int, int]:
        """Estimate the cost of `measure`: its passes over all pairs, and its single pairs."""
        return 1, 0

    @classmethod
    def judge(cls, results: Sequence[CaseResult]) -> float | None:
        """Compute one run's statistic from its results in the cases of one graph."""
        return fmean(each.value for each in results)

    @classmethod
    def verdict(cls, value: float) -> Verdict:
        limited, yes = cls.thresholds
        return "yes" if value >= yes else "limited" if value >= limited else "no"


class OnGraphs(Probe):
    """A probe whose graphs are made from the sweep's datasets."""

    datasets: OneOrMore[Name] | None = None  # by default all

    def chosen(self, graphs: Sequence[Graph], directed: bool = False) -> list[Graph]:
        """Select the graphs that the probe can use, or a generated one if there is none."""
        named = [each for each in graphs if self.datasets is None or each.name in self.datasets]
        usable = [each for each in named if not (directed and each.bipartite)]
        return usable or [Graph.stand_in()]

    def drawn_from(
        self, graphs: Sequence[Graph], seeds: Sequence[int]
    ) -> Iterator[tuple[Graph, int]]:
        """Pair each dataset with each seed. A generated dataset's versions take turns."""
        chosen = self.chosen(graphs)
        for name in dict.fromkeys(graph.name for graph in chosen):
            versions = [graph for graph in chosen if graph.name == name]
            yield from ((versions[seed % len(versions)], seed) for seed in seeds)
