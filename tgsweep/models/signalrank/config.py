"""SignalRank's parameters and signal sizes, in a module that needs no PyTorch."""

from typing import ClassVar, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from tgsweep.models.configs import OwnLossConfig, Width
from tgsweep.models.space import Range, Space

Signal = Literal["counts", "relations", "lags", "walks", "popularity", "features", "prior"]
SCALES, LAGS = 6, 8
STAT = SCALES + 2  # the width of an encoded `FactStat`
NODE = 4 * STAT
SOURCE = NODE + STAT + LAGS


class SignalRankConfig(OwnLossConfig):
    """The parameters of SignalRank."""

    batching: ClassVar[str] = "shuffled events"
    prefers_gpu: ClassVar[bool] = False  # its steps are many small operators that wait for the host
    search_space: ClassVar[Space] = {"lr": Range(low=1e-2, high=1e-1, log=True), "hops": (2, 4, 6)}

    epochs: PositiveInt = 1
    epoch_steps: PositiveInt | None = None  # by default, about one pass over the events
    batch_size: PositiveInt = 128
    lr: PositiveFloat = 4e-2
    clip: PositiveFloat = 0.3
    width: Width = 32
    hops: int = Field(6, ge=2, le=12)
    beam: int = Field(24, ge=1, le=1024)  # nodes from which walks continue
    neighbors: int = Field(12, ge=1, le=1024)  # latest contacts that walks follow from each node
    partners: PositiveInt = 1024  # beyond this, only a source's newest and latest are listed
    replace: Literal["destination", "both"] = "destination"
    adapt: bool = False
    adapt_lr: NonNegativeFloat = 1e-2
    without: Signal | None = None

    @property
    def queries_per_step(self) -> int:
        return self.batch_size

    def steps_per_epoch(self, events: int) -> int:
        return self.epoch_steps or min(max(events // self.batch_size, 384), 2048)
