"""The JSON files of a sweep folder. Changing one takes a new FORMAT and a migration."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from tgsweep.data.sampling_config import Negatives
from tgsweep.data.tables.times import Clock
from tgsweep.evaluation.protocol import EvalProtocol, EvaluationConfig
from tgsweep.probes.catalog import ProbeTask
from tgsweep.settings import Scalar
from tgsweep.training.summary import Training
from tgsweep.trial.spec import Evaluation, TrialSpec, Usage

FORMAT = 3  # adds to 1 and 2, whose files it reads as they are
TABLES = "results trials comparisons variants calibration costs novelty scorecard probes".split()
REPORT = "report.html"

State = Literal["done", "pruned", "failed", "pending"]


class DatasetEntry(BaseModel):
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
    """The sweep as last launched. Trials that it does not lead to are kept but not reported."""

    format: int = FORMAT
    name: str
    config: dict[str, Any]  # resolved
    datasets: list[DatasetEntry]
    cells: list[str]
    versions: dict[str, str]
    clocks: dict[str, Clock] = {}  # by the dataset's title

    @property
    def evaluation(self) -> EvaluationConfig:
        return EvaluationConfig.model_validate(self.config["evaluation"])

    def dated(self, dataset: str) -> bool:
        """Whether the times that its results carry are seconds since 1970."""
        source = next(each for each in self.config["datasets"] if each["name"] == dataset)
        clock = self.clocks.get(dataset)
        return bool(clock and clock.dated and not (source["discretise"] or source["flatten"]))

    @property
    def variants(self) -> list[list[str]]:
        return list(self.config["variants"])


class Configuration(BaseModel):
    params: dict[str, Scalar]  # the searched ones
    trials: list[str]  # one for each of the cell's seeds
    pruned_at: int | None = None  # the epoch at which the pruner, or a seed's failure, stopped it


class ProbeCase(BaseModel):
    """What a probe's cell stands for."""

    probe: str
    dataset: str  # that its graph was made from
    variant: str
    size: int | None
    params: dict[str, Scalar]  # in place of the model's own

    @property
    def title(self) -> str:
        parts = (self.probe, self.dataset, self.variant, str(self.size or ""))
        return " / ".join(filter(None, parts))


class Cell(BaseModel):
    """One model's search on one dataset."""

    key: str
    dataset: DatasetEntry
    model: str  # its label
    seeds: list[int | None]
    planned: int  # configurations, once all have been proposed
    protocols: list[EvalProtocol | ProbeTask]  # that the selected one is evaluated under
    too_dense: bool = False  # `max_dense_pairs` took out the ranking against all nodes
    configurations: list[Configuration] = []
    selected: int | None = None
    case: ProbeCase | None = None

    @property
    def heading(self) -> str:
        """What a summary lists it under."""
        return f"{self.case.probe} probe" if self.case else self.dataset.name

    @property
    def unproposed(self) -> int:
        """Trials that the search has yet to choose parameters for."""
        return (self.planned - len(self.configurations)) * len(self.seeds)

    @property
    def selected_trials(self) -> list[str]:
        return [] if self.selected is None else self.configurations[self.selected].trials


class Record(BaseModel, serialize_by_alias=True):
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

    def reaches(self, epoch: int | None) -> bool:
        """Whether training has got that far or is over. None stands for the end."""
        epochs = len(self.training.curve) if self.training else 0
        return self.validation is not None or (epoch is not None and epochs >= epoch)

    @property
    def cause(self) -> str:
        return (self.error or "").partition("\n")[0]


class RemoteJob(BaseModel):
    """Where a folder is being run, until it has been brought back."""

    cluster: str  # the path of its file
    job: str = Field(pattern=r"^[\w-]+$")
