"""TPNet's parameters, apart from the model so that checking them needs no PyTorch."""

from typing import ClassVar

from pydantic import Field

from tgsweep.models.configs import Layers, SampledConfig, Width
from tgsweep.models.space import Range, Space


class TPNetConfig(SampledConfig):
    """The parameters of TPNet."""

    search_space: ClassVar[Space] = SampledConfig.search_space | {
        "decay": Range(low=0.1, high=100, log=True)
    }

    learn_time: bool = False
    layers: Layers = 2
    walk_length: int = Field(3, ge=1, le=4)  # counts of longer walks soon overflow float32
    projection_width: Width = 128
    position_width: Width = 64
    # E-folds over the training period's duration, so one search suits every time unit.
    decay: float = Field(2.0, ge=0, le=1e9)
