"""TPNet's parameters, apart from the model so that checking them needs no PyTorch."""

from typing import Annotated, ClassVar

from pydantic import Field

from tgsweep.models.configs import ADDED, Layers, SampledConfig, Width
from tgsweep.models.space import Range, Space


class TPNetConfig(SampledConfig):
    """The parameters of TPNet."""

    search_space: ClassVar[Space] = SampledConfig.search_space | {
        "learn_time": (True,),  # it encodes the logs of ages, which a high rate does not scramble
        "decay": Range(low=0.1, high=100, log=True),
    }

    layers: Layers = 2
    walk_length: int = Field(3, ge=1, le=4)  # counts of longer walks soon overflow float32
    projection_width: Width = 128
    position_width: Width | None = None  # by default (2 * walk_length + 2)², as the authors have it
    # E-folds over the training period's duration, so one search suits every time unit.
    decay: float = Field(2.0, ge=0, le=1e9)
    # The authors' λ, per time unit. If set, it takes the place of `decay`.
    decay_rate: Annotated[float | None, ADDED] = Field(None, ge=0, le=1e9)
