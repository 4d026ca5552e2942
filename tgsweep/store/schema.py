"""The JSON files of a sweep folder. Changing one takes a new FORMAT and a migration."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from tgsweep.data.sampling_config import Negatives
from tgsweep.data.tables.times import Clock
from tgsweep.evaluation.protocol import EvalProtocol, EvaluationConfig, Validation
from tgsweep.probes.catalog import ProbeTask
from tgsweep.revisions import Revisions, current
from tgsweep.settings import Scalar
from tgsweep.training.summary import Training
from tgsweep.trial.spec import Evaluation, TrialSpec, Usage

FORMAT = 3  # adds to 1 and 2, whose files it reads as they are
TABLES = "results trials comparisons variants calibration costs novelty scorecard probes".split()
REPORT = "report.html"

State = Literal["done", "pruned", "failed", "pending"]


class DatasetEntry(BaseModel):
    """A summary of one stored dataset. A generated dataset has one for each generation seed."""

    name: str
    data_seed: int | None
    checksum: str
    nodes: int
    events: int
    ticks_per_unit: int
    relations: tuple[str, ...]
    official: Negatives | None

    @property
    def title(self) -> str:
        return self.name if self.data_seed is None else f"{self.name} (seed {self.data_seed})"


class Manifest(BaseModel):
    """The sweep as last launched. Trials of earlier launches are kept, but not reported."""

    format: int = FORMAT
    name: str
    config: dict[str, Any]  # resolved
    datasets: list[DatasetEntry]
    cells: list[str]
    versions: dict[str, str]
    revisions: Revisions = {}  # of all the code that it was launched with
    clocks: dict[str, Clock] = {}  # by the dataset's title

    @property
    def is_current(self) -> bool:
        """Whether today's code gives the results that the code of the launch did."""
        return self.revisions == current()

    @property
    def evaluation(self) -> EvaluationConfig:
        return EvaluationConfig.model_validate(self.config["evaluation"])

    def source(self, dataset: str) -> dict[str, Any]:
        """The dataset's entry in the resolved config."""
        return next(each for each in self.config["datasets"] if each["name"] == dataset)

    def dated(self, dataset: str, clock: Clock | None = None) -> bool:
        """Whether the times in the dataset's results are seconds since 1970."""
        source, clock = self.source(dataset), clock or self.clocks.get(dataset)
        return bool(clock and clock.dated and not (source["discretise"] or source["flatten"]))

    @property
    def variants(self) -> list[list[str]]:
        return list(self.config["variants"])


class Configuration(BaseModel):
    """One point of a search space, and its trials."""

    params: dict[str, Scalar]  # the searched ones
    trials: list[str]  # one for each of the cell's seeds
    pruned_at: int | None = None  # the epoch at which the pruner, or a seed's failure, stopped it


class ProbeCase(BaseModel):
    """One condition of a probe: a variant of a graph, and the parameters to train with."""

    probe: str
    dataset: str  # the dataset that the graph was made from
    variant: str
    size: int | None
    params: dict[str, Scalar]  # in place of the model's own

    @property
    def title(self) -> str:
        parts = (self.probe, self.dataset, self.variant, str(self.size or ""))
        return " / ".join(filter(None, parts))


class Cell(BaseModel):
    """The hyperparameter search of one model on one dataset."""

    key: str
    dataset: DatasetEntry
    model: str  # the model's label
    seeds: list[int | None]
    planned: int  # the number of configurations, once all have been proposed
    protocols: list[EvalProtocol | ProbeTask]  # to evaluate the selected configuration under
    too_dense: bool = False  # `max_dense_pairs` took out the ranking against all nodes
    configurations: list[Configuration] = []
    selected: int | None = None
    case: ProbeCase | None = None
    validation: Validation | None = None  # None before format 3
    revisions: Revisions = {}  # of the code that its trials use

    @property
    def heading(self) -> str:
        """The name of the dataset or probe that a summary lists the cell under."""
        return f"{self.case.probe} probe" if self.case else self.dataset.name

    @property
    def unproposed(self) -> int:
        """The number of trials that the search has yet to choose parameters for."""
        return (self.planned - len(self.configurations)) * len(self.seeds)

    @property
    def selected_trials(self) -> list[str]:
        return [] if self.selected is None else self.configurations[self.selected].trials

    @property
    def selected_params(self) -> dict[str, Scalar]:
        return {} if self.selected is None else self.configurations[self.selected].params


class Record(BaseModel, serialize_by_alias=True):
    """The stored results of one trial."""

    spec: TrialSpec
    finished: float = 0.0  # Unix time at which training ended
    training: Training | None = None
    training_usage: Usage | None = None
    evaluations: dict[str, Evaluation] = {}  # by protocol key
    probe_tasks: list[str] = Field([], alias="exams")  # keys of those with stored measurements
    evaluation_usage: Usage | None = None
    error: str | None = None  # of the latest job

    def is_evaluated(self, protocol: EvalProtocol | ProbeTask) -> bool:
        return protocol.key in self.evaluations or protocol.key in self.probe_tasks

    @property
    def validation(self) -> float | None:
        return self.training.validation if self.training else None

    @property
    def usages(self) -> list[Usage]:
        return [usage for usage in (self.training_usage, self.evaluation_usage) if usage]

    def reaches(self, epoch: int | None) -> bool:
        """Whether training has reached `epoch` or is over. None stands for the end."""
        epochs = len(self.training.curve) if self.training else 0
        return self.validation is not None or (epoch is not None and epochs >= epoch)

    @property
    def cause(self) -> str:
        return (self.error or "").partition("\n")[0]


class RemoteJob(BaseModel):
    """The cluster job that runs a sweep. The file exists until the results are copied back."""

    cluster: str  # the path of the cluster's YAML file
    job: str = Field(pattern=r"^[\w-]+$")
