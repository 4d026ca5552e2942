"""The built-in models' parameters and search spaces.

They live apart from the models so that a config is checked without importing PyTorch, which
takes seconds. The stream models' defaults are Table 6 of Hayes et al. (arXiv:2510.09416).
"""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from tgsweep.graph.events import GraphInfo
from tgsweep.models.space import Range, Space
from tgsweep.settings import Scalar, Settings

Width = Annotated[int, Field(ge=1, le=8192)]
Layers = Annotated[int, Field(ge=1, le=64)]
MAX_TREE = 20_000  # neighbours to the power of the hops
HEURISTICS: dict[str, tuple[Literal["local", "global"], Literal["recency", "popularity"]]] = {
    "LR": ("local", "recency"),
    "GR": ("global", "recency"),
    "LP": ("local", "popularity"),
    "GP": ("global", "popularity"),
}


class ModelConfig(Settings):
    search_space: ClassVar[Space] = {}
    seeded: ClassVar[bool] = False  # a model that is not runs once, however many seeds are asked
    prefers_gpu: ClassVar[bool] = False  # or else it runs on CPU cores, even beside a GPU
    deterministic_on_gpu: ClassVar[bool] = True  # off where such kernels cost 10% or more

    @property
    def events_per_update(self) -> int:
        """A window of timestamps closes, and the model observes it, once it holds this many."""
        return 200

    @property
    def shared_work(self) -> tuple[Scalar, ...] | None:
        """Trials of one seed that agree in this reuse each other's work, on one worker."""
        return None


class EdgeBankConfig(ModelConfig):
    search_space: ClassVar[Space] = {"window": (None, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)}

    # As a share of the training period's duration, so one search suits every time unit.
    window: float | None = Field(None, gt=0, le=100)


class RecencyConfig(ModelConfig):
    search_space: ClassVar[Space] = {
        "order": (
            *("LR-GR-LP-GP", "LR-LP-GR-GP", "LR-GP-LP-GR"),
            *("LP-LR-GR-GP", "LP-GP-LR-GR"),
            *("GR-LR-GP-LP", "GR-GP-LR-LP"),
            "GP-LR-GR-LP",
        )
    }

    order: str = "LR-GR-LP-GP"  # each breaks the ties of those before it

    @field_validator("order")
    @classmethod
    def _known(cls, order: str) -> str:
        names = order.split("-")
        if len(HEURISTICS.keys() & names) != len(names):
            raise ValueError(
                f"join some of {', '.join(HEURISTICS)} with hyphens, each at most once, as in LR-GR"
            )
        return order


class PopTrackConfig(ModelConfig):
    search_space: ClassVar[Space] = {
        "decay": (1e-16, 1e-4, 0.01, 0.1, 0.4, 0.7, 0.9, 0.97, 0.997, 1.0)
    }

    decay: float = Field(0.9, gt=0, le=1)  # what is left of a count after 200 later events


class TrainedConfig(ModelConfig):
    """A model that the training loop fits with Adam."""

    seeded: ClassVar[bool] = True
    prefers_gpu: ClassVar[bool] = True

    epochs: PositiveInt = 300
    stop_on: Literal["validation", "loss"] = "validation"
    patience: PositiveInt = 20
    tolerance: NonNegativeFloat = 1e-6
    lr: PositiveFloat = 1e-4


class OwnLossConfig(TrainedConfig):
    """On the model's own `loss`, with no negatives."""

    # Or "timestamps in order", or "shuffled events", which mixes timestamps in a batch.
    batching: ClassVar[str] = "shuffled timestamps"
    skipped_timestamps: ClassVar[int] = 1  # at the start, for lack of history

    epochs: PositiveInt = 50
    lr: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.0
    clip: PositiveFloat = 1.0  # the gradient's norm

    @property
    def queries_per_step(self) -> int | None:
        """None for a whole timestamp."""
        return None

    def steps_per_epoch(self, events: int) -> int | None:
        """With a number, events are drawn for so many, each as often as it is late in the split.
        The rate then falls to zero by the last epoch's end."""
        return None


class PairwiseConfig(TrainedConfig):
    """On binary cross-entropy against sampled negatives."""

    timeless: ClassVar[bool] = False  # trains on the time-collapsed graph, all of it in view

    batch_size: PositiveInt = 200
    negatives: Literal["random", "historical"] = "random"
    negative_ratio: int = Field(1, ge=1, le=1024)
    replace: Literal["destination", "both"] = "destination"

    @property
    def events_per_update(self) -> int:
        return self.batch_size


class StaticConfig(PairwiseConfig):
    timeless: ClassVar[bool] = True
    search_space: ClassVar[Space] = {
        "lr": Range(low=3e-4, high=3e-2, log=True),
        "width": (16, 32, 64, 128),
    }

    lr: PositiveFloat = 3e-3
    negatives: Literal["random"] = "random"  # a collapsed graph has no earlier pairs
    width: Width = 64
    neighbors: int = Field(32, ge=1, le=4096)


class StreamConfig(PairwiseConfig):
    search_space: ClassVar[Space] = {
        "lr": Range(low=1e-4, high=3e-3, log=True),
        "dropout": Range(low=0, high=0.5),
    }

    width: Width = 172  # widened to the node features, if they are wider
    edge_width: Width = 172  # likewise, to the edge features
    time_width: Width = 100
    # Adam moves a frequency by about lr a step, which soon erases those far below lr.
    learn_time: bool = True
    dropout: float = Field(0.0, ge=0, lt=1)

    def width_for(self, graph: GraphInfo) -> int:
        return max(self.width, graph.node_features)

    def edge_width_for(self, graph: GraphInfo) -> int:
        return max(self.edge_width, graph.edge_features)


class SampledConfig(StreamConfig):
    search_space: ClassVar[Space] = {
        **StreamConfig.search_space,
        "neighbors": (10, 20, 30),
        "sampling": ("recent", "uniform"),
    }

    neighbors: int = Field(20, ge=2, le=4096)
    sampling: Literal["recent", "uniform", "time-interval-aware"] = "recent"
    time_scale: NonNegativeFloat = 1e-6  # per time unit, for time-interval-aware sampling

    def limit_tree(self, hops: int) -> None:
        if self.neighbors**hops > MAX_TREE:
            raise ValueError(
                f"{self.neighbors} neighbors over {hops} hops is more than {MAX_TREE:,}"
            )


class AttentionConfig(SampledConfig):
    layers: Layers = 1
    heads: PositiveInt = 2

    @model_validator(mode="after")
    def _feasible(self) -> Self:
        self.limit_tree(self.layers)
        require_multiple("width + time_width", self.width + self.time_width, "heads", self.heads)
        return self

    def width_for(self, graph: GraphInfo) -> int:
        width = super().width_for(graph)
        return width + -(width + self.time_width) % self.heads


class TGATConfig(AttentionConfig):
    layers: Layers = 2


class GraphMixerConfig(SampledConfig):
    learn_time: bool = False
    layers: Layers = 2
    feature_neighbors: int = Field(2000, ge=1, le=2**22)  # DyGLib's `time_gap`


class TCLConfig(SampledConfig):
    layers: Layers = 2
    heads: PositiveInt = 2

    @model_validator(mode="after")
    def _feasible(self) -> Self:
        require_multiple("width", self.width, "heads", self.heads)
        return self

    def width_for(self, graph: GraphInfo) -> int:
        width = super().width_for(graph)
        return width + -width % self.heads


class CAWNConfig(SampledConfig):
    search_space: ClassVar[Space] = {
        **SampledConfig.search_space,
        "neighbors": (10, 20),
        "walk_length": (1, 2),
    }

    walk_length: Layers = 2
    heads: PositiveInt = 8
    position_width: int = Field(172, ge=2, le=8192)

    @model_validator(mode="after")
    def _feasible(self) -> Self:
        self.limit_tree(self.walk_length)
        return self


class DyGFormerConfig(StreamConfig):
    search_space: ClassVar[Space] = {**StreamConfig.search_space, "length": (32, 64, 128)}

    layers: Layers = 2
    heads: PositiveInt = 2
    channel_width: Width = 50
    patch: PositiveInt = 2
    length: int = Field(64, ge=2, le=8192)
    padding: Literal["full", "batch"] = "full"  # `batch` needs `protocol: dyglib`

    @model_validator(mode="after")
    def _feasible(self) -> Self:
        require_multiple("length", self.length, "patch", self.patch)
        require_multiple("4 * channel_width", 4 * self.channel_width, "heads", self.heads)
        return self


class TPNetConfig(SampledConfig):
    search_space: ClassVar[Space] = {
        **SampledConfig.search_space,
        "decay": Range(low=0.1, high=100, log=True),
    }

    learn_time: bool = False
    layers: Layers = 2
    walk_length: int = Field(3, ge=1, le=4)  # counts of longer walks soon overflow float32
    projection_width: Width = 128
    position_width: Width = 64
    # E-folds over the training period's duration, so one search suits every time unit.
    decay: float = Field(2.0, ge=0, le=1e9)


def require_multiple(name: str, value: int, other: str, divisor: int) -> None:
    if value % divisor:
        raise ValueError(f"{name} must be a multiple of {other}")
