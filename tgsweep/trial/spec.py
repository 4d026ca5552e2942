"""The jobs that workers are sent, and the outcomes that they return. None needs PyTorch."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from pydantic import BaseModel, Field

from tgsweep.data.dataset import Split
from tgsweep.data.sampling_config import Negatives
from tgsweep.evaluation.predictions import Predictions
from tgsweep.evaluation.protocol import EvalProtocol, Validation
from tgsweep.models.plugins.source import ModelSource
from tgsweep.probes.catalog import Measurements, ProbeTask
from tgsweep.protocols import ProtocolName
from tgsweep.revisions import Revisions
from tgsweep.settings import Scalar, Settings, digest
from tgsweep.training.summary import Training

EvalSetKey = tuple[Split, Negatives]


class TrialSpec(Settings):
    """Everything that the trained weights depend on."""

    data: str  # a checksum
    model: str  # a built-in one's name, or the id of a user's code
    params: dict[str, Scalar]  # all of them, defaults included
    seed: int | None  # None for a model without randomness
    validation: Validation = Validation()
    protocol: ProtocolName = "strict"
    revisions: Revisions = Field({}, exclude_if=lambda revisions: not revisions)  # of the code

    @cached_property
    def id(self) -> str:
        return digest(self.model_dump(mode="json"))


@dataclass(frozen=True)
class Job:
    """Trains the trial or, given protocols, evaluates its checkpoint under them."""

    spec: TrialSpec
    protocols: tuple[EvalProtocol | ProbeTask, ...] = ()
    checkpoint: bytes | None = None  # to evaluate, or to go on training from
    seconds: float = math.inf  # of training, after which it pauses at the end of the epoch
    epochs: int | None = None  # in all, after which it pauses for a pruner's decision
    time_limit: float | None = None  # seconds, after which it fails
    memory_limit_mb: float | None = None  # of a CPU worker's process
    code: ModelSource | None = None  # of a user's model
    latencies: bool = True  # whether a test also times single queries
    eager_because: str | None = None  # why a GPU must not capture its steps
    # Whether a GPU uses only kernels whose results repeat; "auto" if they cost little.
    deterministic: bool | Literal["auto"] = False

    @property
    def eval_sets(self) -> list[EvalSetKey]:
        """The evaluation sets that the worker is sent. A training job gets no test query."""
        protocols = self.protocols or (self.spec.validation.protocol,)
        keys = (
            ("test" if isinstance(each, ProbeTask) else each.split, each.negatives)
            for each in protocols
        )
        return list(dict.fromkeys((split, negatives) for split, negatives in keys if negatives))


class Evaluation(BaseModel):
    """How one set of predictions came about."""

    protocol: EvalProtocol
    negatives_checksum: str
    filled: float  # the share of negatives that are random because their pool ran short
    scale: Literal["logit", "probability", "rank"]
    prevalence: float | None = None  # that its probabilities assume, unless training's mix does
    queries_per_second: float
    latency_p50_ms: float | None = None  # test split only
    latency_p99_ms: float | None = None


class GpuUsage(BaseModel):
    """How a job ran on a GPU."""

    captured_steps: int = 0  # of training and evaluation, that were replayed as CUDA graphs
    trials_at_once: int = 1  # the most on its GPU while it ran
    deterministic: bool = False  # whether its seed gives the same result again
    eager_because: str | None = None  # for a model that is usually captured

    def after(self, earlier: "GpuUsage") -> "GpuUsage":
        """The usage of a whole training, of which this is the part after a checkpoint."""
        return GpuUsage(
            captured_steps=self.captured_steps + earlier.captured_steps,
            trials_at_once=max(self.trials_at_once, earlier.trials_at_once),
            deterministic=self.deterministic and earlier.deterministic,
            eager_because=self.eager_because or earlier.eager_because,
        )


class Usage(BaseModel):
    """The time, memory, device and library versions of a job."""

    device: str
    seconds: float
    peak_memory_mb: float | None  # of the worker's process or GPU while the job ran
    versions: dict[str, str]
    node: str | None = None  # its address in the cluster
    gpu: GpuUsage | None = None


# Why a job ended without a result, where it may succeed if it is sent again. One that was
# displaced has done nothing wrong.
RetryReason = Literal[
    "worker died",
    "device fault",
    "data lost",
    "out of memory",
    "not captured",
    "not deterministic",
    "displaced",
]


@dataclass
class Outcome:
    """A job's results or its error."""

    training: Training | None = None
    checkpoint: bytes | None = None
    evaluations: list[tuple[Evaluation, Predictions]] = field(default_factory=list)
    probe_tasks: list[tuple[ProbeTask, Measurements]] = field(default_factory=list)
    error: str | None = None  # a one-line cause, then the traceback
    usage: Usage | None = None
    gpu_share: float | None = None  # of the GPU's memory, that this job held
    retry_reason: RetryReason | None = None
    spoiled_worker: bool = False  # so that it has to be replaced

    @property
    def cause(self) -> str:
        return (self.error or "").partition("\n")[0]
