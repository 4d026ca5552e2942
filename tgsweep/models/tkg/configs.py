"""The forecasters' parameters. Defaults and search spaces are Appendix A1 of Özdemir et al."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from tgsweep.models.configs import Layers, ModelConfig, OwnLossConfig, Width, require_multiple
from tgsweep.models.space import Space
from tgsweep.settings import Scalar

Share = Annotated[float, Field(ge=0, le=1)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
Decay = Annotated[float, Field(ge=0, le=100)]
Steps = Annotated[int, Field(ge=1, le=10**9)]
Snapshots = Annotated[int, Field(ge=1, le=1000)]


class RecurrencyConfig(ModelConfig):
    """The parameters of the Recurrency Baseline."""

    select: bool = True  # choose decay and alpha for each relation, on validation
    decay: Decay = 0.1  # where they are not selected
    alpha: Share = 0.99999
    window: Steps | None = None


class TLogicConfig(ModelConfig):
    """The parameters of TLogic."""

    seeded: ClassVar[bool] = True
    search_space: ClassVar[Space] = {
        "walks": (10, 100, 200),
        "transition": ("exp", "unif"),
        "window": (10, 50, None),
        "top_k": (10, 20),
        "alpha": (0, 0.5, 1),
        "decay": (0.1, 0.5, 1),
    }

    walks: int = Field(200, ge=1, le=100_000)  # for each relation and length
    transition: Literal["exp", "unif"] = "exp"
    longest: int = Field(3, ge=1, le=3)  # atoms in a body
    samples: int = Field(500, ge=1, le=100_000)
    min_confidence: Share = 0.01
    min_support: PositiveInt = 2
    window: Steps | None = None
    top_k: PositiveInt = 20
    alpha: Share = 0.5
    decay: Decay = 0.1
    fallback: bool = True

    @property
    def shared_work(self) -> tuple[Scalar, ...]:
        learning = (self.walks, self.transition, self.longest, self.samples)
        return (*learning, self.min_confidence, self.min_support)


class REGCNConfig(OwnLossConfig):
    """The parameters of RE-GCN."""

    search_space: ClassVar[Space] = {"layers": (1, 2), "history": (1, 2, 3, 4, 5, 10, 15)}

    weight_decay: NonNegativeFloat = 1e-5
    width: Width = 200
    layers: Layers = 2
    history: Snapshots = 3
    dropout: Dropout = 0.2
    relation_loss: bool = False
    static_graph: bool = False
    bases: PositiveInt = 100  # blocks of the static graph's layer

    @model_validator(mode="after")
    def _feasible(self) -> Self:
        if self.static_graph:
            require_multiple("width", self.width, "bases", self.bases)
        return self


class DiMNetConfig(OwnLossConfig):
    """The parameters of DiMNet."""

    search_space: ClassVar[Space] = {"history": (2, 5, 10), "layers": (1, 3), "heads": (1, 4)}

    weight_decay: NonNegativeFloat = 1e-4
    width: Width = 128
    layers: Layers = 3
    history: Snapshots = 10
    heads: PositiveInt = 1
    top_k: PositiveInt = 50
    dropout: Dropout = 0.2
    second_pass: Literal["query", "batch"] = "query"  # `batch` is as released, and leaks

    @model_validator(mode="after")
    def _feasible(self) -> Self:
        require_multiple("width", self.width, "heads", self.heads)
        return self


class TimeTravelerConfig(OwnLossConfig):
    """The parameters of TimeTraveler."""

    batching: ClassVar[str] = "shuffled events"
    skipped_timestamps: ClassVar[int] = 0
    search_space: ClassVar[Space] = {"actions": (30, 50, 60)}

    weight_decay: NonNegativeFloat = 1e-5
    clip: PositiveFloat = 10.0
    batch_size: PositiveInt = 512
    width: Width = 100  # of relations, the state and the policy's hidden layer
    entity_width: Width = 80  # includes time_width
    time_width: Width = 20
    steps: int = Field(3, ge=1, le=16)
    actions: int = Field(50, ge=2, le=4096)
    beam: int = Field(100, ge=1, le=100_000)
    strictly_earlier: bool = True  # as the reference on a GPU; on a CPU it allows equal times
    reward_shaping: bool = False
    inductive_mean: bool = True

    @model_validator(mode="after")
    def _feasible(self) -> Self:
        if self.entity_width <= self.time_width:
            raise ValueError("entity_width includes time_width, so it must be larger")
        return self

    @property
    def queries_per_step(self) -> int:
        return self.batch_size


class CognTKEConfig(OwnLossConfig):
    """The parameters of CognTKE."""

    batching: ClassVar[str] = "timestamps in order"
    skipped_timestamps: ClassVar[int] = 3

    lr: PositiveFloat = 5e-3
    weight_decay: NonNegativeFloat = 1.2e-4
    batch_size: PositiveInt = 128
    width: Width = 64
    attention_width: Width = 5
    time_width: Width = 16
    layers: Layers = 3
    window: Steps = 10  # snapshots, for all hops but the first
    global_window: Steps = 5000
    dropout: Dropout = 0.25

    @property
    def queries_per_step(self) -> int:
        return self.batch_size
