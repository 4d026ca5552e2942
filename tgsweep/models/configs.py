"""The built-in models' parameters and search spaces.

They live apart from the models so that a config is checked without importing PyTorch, which
takes seconds. The stream models' defaults are Table 6 of Hayes et al. (arXiv:2510.09416).
"""

from typing import Annotated, ClassVar, Literal, Self

import pydantic
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from tgsweep.graph.events import GraphInfo
from tgsweep.models.space import Range, Space
from tgsweep.settings import Scalar, Settings

Width = Annotated[int, Field(ge=1, le=8192)]
Layers = Annotated[int, Field(ge=1, le=64)]
Precision = Literal["float32", "tf32", "bf16"]
# Marks a parameter that a released model has gained, as in `Annotated[int, ADDED]`. At its default
# it is left out of a trial's id.
ADDED = "added"
MAX_TREE = 20_000  # neighbours to the power of the hops
HEURISTICS: dict[str, tuple[Literal["local", "global"], Literal["recency", "popularity"]]] = {
    "LR": ("local", "recency"),
    "GR": ("global", "recency"),
    "LP": ("local", "popularity"),
    "GP": ("global", "popularity"),
}
_LOCAL_FIRST = ("LR-GR-LP-GP", "LR-LP-GR-GP", "LR-GP-LP-GR", "LP-LR-GR-GP", "LP-GP-LR-GR")
_GLOBAL_FIRST = ("GR-LR-GP-LP", "GR-GP-LR-LP", "GP-LR-GR-LP")


class ModelConfig(Settings):
    """The base of all model configs, and itself the config of a model that is not trained.

    Attributes:
        search_space: The parameters that `params: search` tunes, each with a `Range` or choices.
        seeded: Whether the seed matters. If not, the model runs once for any number of seeds.
        prefers_gpu: Whether to use a GPU where there is one, and not CPU cores.
    """

    search_space: ClassVar[Space] = {}
    seeded: ClassVar[bool] = False
    prefers_gpu: ClassVar[bool] = False

    @property
    def events_per_update(self) -> int:
        """The number of events after which a run of timestamps ends and the model observes it."""
        return 200

    @property
    def shared_work(self) -> tuple[Scalar, ...] | None:
        """A key under which trials of one seed on one worker reuse each other's work."""
        return None


class EdgeBankConfig(ModelConfig):
    """EdgeBank's `window` is a share of the training period, so one search suits all time units."""

    search_space: ClassVar[Space] = {"window": (None, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)}

    window: float | None = Field(None, gt=0, le=100)
    relations: Annotated[bool, ADDED] = False  # whether a pair must have had the query's relation


class EdgeBankRXConfig(EdgeBankConfig):
    """The parameters of EdgeBank-RX."""

    relations: Literal[True] = True


class RecencyConfig(ModelConfig):
    """The parameters of Recency.

    Attributes:
        order: The heuristics, of which each breaks the ties of those before it.
        direction: Whether the local ones count the source's `outgoing` events, as published, or
            those in `either` direction. With `select`, validation decides for each relation.
    """

    search_space: ClassVar[Space] = {"order": _LOCAL_FIRST + _GLOBAL_FIRST}

    order: str = "LR-GR-LP-GP"
    direction: Annotated[Literal["select", "outgoing", "either"], ADDED] = "select"

    @pydantic.field_validator("order")
    @classmethod
    def _known(cls, order: str) -> str:
        names = order.split("-")
        if len(HEURISTICS.keys() & names) != len(names):
            known = ", ".join(HEURISTICS)
            raise ValueError(f"join some of {known} with hyphens, each at most once, as in LR-GR")
        return order


class PopTrackConfig(ModelConfig):
    """The parameters of PopTrack.

    Attributes:
        decay: The share of a count that is left after 200 later events.
        decay_every: The number of events from one decay to the next; 200 as published.
    """

    search_space: ClassVar[Space] = {
        "decay": (1e-16, 1e-4, 0.01, 0.1, 0.4, 0.7, 0.9, 0.97, 0.997, 1.0),
        "decay_every": (200, 1),
    }

    decay: float = Field(0.9, gt=0, le=1)
    decay_every: Annotated[int, Field(ge=1, le=10**9), ADDED] = 200


class TrainedConfig(ModelConfig):
    """The parameters of every model that the training loop fits with Adam.

    Attributes:
        epochs: The most epochs to train.
        stop_on: Whether early stopping watches the validation metric or the training loss.
        patience, tolerance: Stop after `patience` epochs without a gain of over `tolerance`.
        lr: The learning rate.
    """

    seeded: ClassVar[bool] = True
    prefers_gpu: ClassVar[bool] = True

    epochs: PositiveInt = 300
    stop_on: Literal["validation", "loss"] = "validation"
    patience: PositiveInt = 20
    tolerance: NonNegativeFloat = 1e-6
    lr: PositiveFloat = 1e-4


class OwnLossConfig(TrainedConfig):
    """A `TrainedConfig` for a model that trains on its own `loss`, without negatives.

    Attributes:
        batching: "shuffled timestamps", "timestamps in order", or "shuffled events", which mixes
            timestamps in a batch.
        skipped_timestamps: The number of first timestamps not trained on, for lack of history.
        weight_decay, clip: Adam's L2 penalty, and the largest norm of the gradient.
    """

    batching: ClassVar[str] = "shuffled timestamps"
    skipped_timestamps: ClassVar[int] = 1

    epochs: PositiveInt = 50
    lr: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.0
    clip: PositiveFloat = 1.0

    @property
    def queries_per_step(self) -> int | None:
        """The number of queries in a step, or None for a whole timestamp."""
        return None

    def steps_per_epoch(self, events: int) -> int | None:
        """Returns None for one pass over the events, or a number of steps. Events are then drawn in
        proportion to their position in the split, and the learning rate falls to zero by the
        end."""
        return None


class PairwiseConfig(TrainedConfig):
    """A `TrainedConfig` for a model that trains on binary cross-entropy against negatives.

    Attributes:
        timeless: Whether to train on the time-collapsed graph, with all of it in view.
        batch_size: Roughly the number of events in a step, which ends with a timestamp.
        negatives, negative_ratio: How negatives are sampled, and how many for each event.
        replace: Whether a negative replaces an event's destination or both its endpoints.
    """

    timeless: ClassVar[bool] = False

    batch_size: PositiveInt = 200
    negatives: Literal["random", "historical"] = "random"
    negative_ratio: int = Field(1, ge=1, le=1024)
    replace: Literal["destination", "both"] = "destination"

    @property
    def events_per_update(self) -> int:
        return self.batch_size


class StaticConfig(PairwiseConfig):
    """The parameters of `Static`."""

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
    """The parameters of JODIE, which all stream models share."""

    search_space: ClassVar[Space] = {
        "lr": Range(low=1e-4, high=3e-3, log=True),
        "dropout": Range(low=0, high=0.5),
        "learn_time": (False,),  # these rates would erase its frequencies
    }

    width: Width = 172  # widened to the node features, if they are wider
    edge_width: Width = 172  # likewise, to the edge features
    time_width: Width = 100
    # Adam moves a frequency by about lr a step, which soon erases those far below lr.
    learn_time: bool = True
    dropout: float = Field(0.0, ge=0, lt=1)
    precision: Annotated[Precision, ADDED] = "tf32"  # of training; on a CPU, tf32 is float32

    def width_for(self, graph: GraphInfo) -> int:
        return max(self.width, graph.node_features)

    def edge_width_for(self, graph: GraphInfo) -> int:
        return max(self.edge_width, graph.edge_features)


class SampledConfig(StreamConfig):
    """The parameters of a stream model that samples neighbours."""

    search_space: ClassVar[Space] = StreamConfig.search_space | {
        "neighbors": (10, 20, 30),
        "sampling": ("recent", "uniform"),
    }

    neighbors: int = Field(20, ge=2, le=4096)
    sampling: Literal["recent", "uniform", "time-interval-aware"] = "recent"
    time_scale: NonNegativeFloat = 1e-6  # per time unit, for time-interval-aware sampling

    def limit_tree(self, hops: int) -> None:
        if self.neighbors**hops > MAX_TREE:
            tree = f"{self.neighbors} neighbors over {hops} hops"
            raise ValueError(f"{tree} is more than {MAX_TREE:,}")


class AttentionConfig(SampledConfig):
    """The parameters of TGN and DyRep."""

    layers: Layers = 1
    heads: PositiveInt = 2

    @pydantic.model_validator(mode="after")
    def _feasible(self) -> Self:
        self.limit_tree(self.layers)
        require_multiple("width + time_width", self.width + self.time_width, "heads", self.heads)
        return self

    def width_for(self, graph: GraphInfo) -> int:
        width = super().width_for(graph)
        return width + -(width + self.time_width) % self.heads


class TGATConfig(AttentionConfig):
    """The parameters of TGAT."""

    layers: Layers = 2


class GraphMixerConfig(SampledConfig):
    """The parameters of GraphMixer."""

    learn_time: bool = False
    layers: Layers = 2
    feature_neighbors: int = Field(2000, ge=1, le=2**22)  # DyGLib's `time_gap`


class TCLConfig(SampledConfig):
    """The parameters of TCL."""

    layers: Layers = 2
    heads: PositiveInt = 2

    @pydantic.model_validator(mode="after")
    def _feasible(self) -> Self:
        require_multiple("width", self.width, "heads", self.heads)
        return self

    def width_for(self, graph: GraphInfo) -> int:
        width = super().width_for(graph)
        return width + -width % self.heads


class CAWNConfig(SampledConfig):
    """The parameters of CAWN."""

    search_space: ClassVar[Space] = SampledConfig.search_space | {
        "neighbors": (10, 20),
        "walk_length": (1, 2),
    }

    walk_length: Layers = 2
    heads: PositiveInt = 8
    position_width: int = Field(172, ge=2, le=8192)

    @pydantic.model_validator(mode="after")
    def _feasible(self) -> Self:
        self.limit_tree(self.walk_length)
        return self


class DyGFormerConfig(StreamConfig):
    """The parameters of DyGFormer."""

    search_space: ClassVar[Space] = {**StreamConfig.search_space, "length": (32, 64, 128)}

    layers: Layers = 2
    heads: PositiveInt = 2
    channel_width: Width = 50
    patch: PositiveInt = 2
    length: int = Field(64, ge=2, le=8192)
    padding: Literal["full", "batch"] = "full"  # `batch` needs `protocol: dyglib`

    @pydantic.model_validator(mode="after")
    def _feasible(self) -> Self:
        require_multiple("length", self.length, "patch", self.patch)
        require_multiple("4 * channel_width", 4 * self.channel_width, "heads", self.heads)
        return self


def require_multiple(name: str, value: int, other: str, divisor: int) -> None:
    if value % divisor:
        raise ValueError(f"{name} must be a multiple of {other}")
