"""A config's `search`."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from tgsweep.settings import Seed, Settings
from tgsweep.sweep.config.model_entry import ModelEntry


class SearchConfig(Settings):
    """How configurations are proposed and pruned."""

    sampler: Literal["grid", "random", "tpe"] = "grid"
    trials: PositiveInt = 20  # configurations per model and dataset, each run with every seed
    seed: Seed = 0
    round: PositiveInt = 4  # configurations that TPE proposes before it hears back
    pruner: Literal["median", "halving"] | None = None  # `median` works in such rounds too
    first_rung: PositiveInt = 3  # the epoch at which it first judges
    factor: int = Field(3, ge=2)  # between rungs, and of the configurations that halving keeps

    @classmethod
    def expand(cls, given: Any) -> Any:
        return {"sampler": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _no_unused_options(self) -> Self:
        used = {"grid": [], "random": ["trials", "seed"], "tpe": ["trials", "seed", "round"]}
        pruning = ["pruner", "first_rung", "factor", "round"] if self.pruner else []
        by = f"the {self.sampler} sampler" + " without a pruner" * (not self.pruner)
        self.reject_unused(["sampler", *used[self.sampler], *pruning], by)
        return self

    def lists_grid(self, model: ModelEntry) -> bool:
        """Whether the whole grid is run, as it also is where a sampler's budget covers it."""
        return self.sampler == "grid" or model.grid_size <= self.trials

    def configurations(self, model: ModelEntry) -> int:
        return int(model.grid_size) if self.lists_grid(model) else self.trials
