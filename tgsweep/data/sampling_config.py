"""Settings for negative sampling. The samplers are in the `negatives` package."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from tgsweep.settings import Seed, Settings

DYGLIB_BATCH = 200  # events that share a draw of hard negatives, and a value of AP and AUROC


class Negatives(Settings):
    """Settings for the negatives that each true event is scored against."""

    sampler: Literal["all", "random", "historical", "inductive", "given"] = "random"
    count: int = Field(1, ge=1, le=10_000)
    replace: Literal["destination", "both"] = "destination"
    seed: Seed = 0
    horizon: PositiveFloat | None = None  # ask "within [t, t + horizon)?" instead of "at t?"
    # The share of the queries to keep. The default is not dumped, so that it changes no stored id.
    share: float = Field(1.0, gt=0, le=1, exclude_if=lambda share: share == 1)

    @classmethod
    def expand(cls, given: Any) -> Any:
        given = {"sampler": given} if isinstance(given, str) else given
        # Poursafaei et al. define these two over whole pairs.
        if isinstance(given, dict) and given.get("sampler") in ("historical", "inductive"):
            return {"replace": "both", **given}
        return given

    @model_validator(mode="after")
    def _no_unused_options(self) -> Self:
        drawn = ["share", "seed"] if self.share < 1 else []
        if self.sampler == "all":
            self.reject_unused(["sampler", "horizon", *drawn], "ranking against all nodes")
        elif self.sampler == "given":
            self.reject_unused(["sampler", *drawn], "given negatives")
        return self

    @property
    def label(self) -> str:
        """The sampler and whatever departs from its defaults, as in `random-20-both`."""
        plain = type(self)(sampler=self.sampler)
        parts = {
            "count": str(self.count),
            "replace": self.replace,
            "share": f"share{self.share:.15g}",
            "seed": f"seed{self.seed}",
            "horizon": f"within{self.horizon or 0:.15g}",
        }
        changed = [text for key, text in parts.items() if getattr(self, key) != getattr(plain, key)]
        return "-".join([self.sampler, *changed])


class ProbeTraining(Settings):
    """The changes that a probe makes to how models are trained on its graph."""

    # directed: an event's reverse is one more negative. undirected: an event's reverse gets its
    # negatives in reverse. unseen: pairs low < high that are true at no time in training.
    negatives: Literal["typical", "directed", "undirected", "unseen"] = "typical"
    cuts_timestamps: bool = False  # with batches of a fixed size, as DyGLib does
    every_step: bool = False  # else, memory takes in each timestamp alone, however small
