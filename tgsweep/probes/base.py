"""What a probe is: graphs to train on, an exam after each training, and a rule for the verdict.

Only `sitting` imports PyTorch, so a config is checked and planned without it.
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


class Case(NamedTuple):
    """One graph and way of training on it."""

    dataset: str
    data_seed: int | None
    variant: str
    size: int | None  # what the probe varies: repeats, or negatives per event
    build: Callable[[], Dataset]
    params: dict[str, Scalar]  # for the models that have them


class CaseResult(NamedTuple):
    """A value of the judged measure, with its case."""

    variant: str
    size: int | None
    value: float
    pairs: int


class Chart(NamedTuple):
    """A line for each model. The fields name a measure, and columns of probes.csv."""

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
    # By measure, what the scorecard calls the result. The first that the exam gives is judged.
    statistics: ClassVar[dict[str, str]]
    thresholds: ClassVar[tuple[float, float]]  # the least for limited, and for yes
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
        """`graphs` are the sweep's datasets."""

    @staticmethod
    @abstractmethod
    def measure(scorer: "ProbeScorer") -> Iterator[Measurement]: ...

    @staticmethod
    def questions(scorer: "ProbeScorer") -> tuple[int, int]:
        """About how often `examine` asks for all pairs, or else how many single ones."""
        return 1, 0

    @classmethod
    def judge(cls, results: Sequence[CaseResult]) -> float | None:
        """One run's statistic, from its values in each case on one graph."""
        return fmean(each.value for each in results)

    @classmethod
    def verdict(cls, value: float) -> Verdict:
        limited, yes = cls.thresholds
        return "yes" if value >= yes else "limited" if value >= limited else "no"


class OnGraphs(Probe):
    """Starts from the sweep's datasets."""

    datasets: OneOrMore[Name] | None = None  # by default all

    def chosen(self, graphs: Sequence[Graph], directed: bool = False) -> list[Graph]:
        """A generated stream stands in where none will do."""
        named = [each for each in graphs if self.datasets is None or each.name in self.datasets]
        usable = [each for each in named if not (directed and each.bipartite)]
        return usable or [Graph.stand_in()]

    def drawn_from(
        self, graphs: Sequence[Graph], seeds: Sequence[int]
    ) -> Iterator[tuple[Graph, int]]:
        """Each dataset once for each seed; a generated one's versions take turns."""
        chosen = self.chosen(graphs)
        for name in dict.fromkeys(graph.name for graph in chosen):
            versions = [graph for graph in chosen if graph.name == name]
            yield from ((versions[seed % len(versions)], seed) for seed in seeds)
