"""The settings of the shift generators. Defaults are section 4.1 of Özdemir et al."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from tgsweep.data.sources import MAX_GENERATED, DatasetConfig
from tgsweep.settings import Seeds

Regime = Literal["persistent", "break", "gradual"]
Share = Annotated[float, Field(ge=0, le=1)]
Strength = Annotated[float, Field(ge=0, le=100)]
Skew = Annotated[float, Field(ge=0, le=2)]
Pattern = Annotated[str, Field(pattern=r"^[HLN]+$", max_length=1000)]
Entities = Annotated[int, Field(ge=2, le=5_000_000)]
_MAX_REMEMBERED = 10**9  # facts with a recurrence score, added up over the timestamps


class Shift(DatasetConfig):
    """Settings that all shift generators have. Alone, they give the null generator."""

    # Settings that say what changes, and so have no effect on a persistent regime.
    changes: ClassVar[tuple[str, ...]] = ()
    break_share: ClassVar[float] = 0.67  # of the timestamps, unless `break_at` is given

    generator: Literal["null"]
    regime: Regime = "persistent"
    seeds: Seeds = (0,)
    entities: Entities = 2500
    relations: int = Field(16, ge=1, le=10_000)
    timestamps: int = Field(100, ge=3, le=100_000)
    facts: PositiveInt = 100  # in each timestamp
    break_at: int | None = Field(None, ge=2)  # the first timestamp that the shift affects
    ramp: PositiveInt = 20  # timestamps that a gradual shift takes
    skew: Skew = 0.0  # the entity of rank k is k ** -skew as active as the first
    skew_after: Skew | None = None
    rerank: Share = 0.0  # of the entities, whose ranks are shuffled
    newcomers: float = Field(0.0, ge=0, lt=1)  # of the entities, which are absent until the shift
    burst: float = Field(10.0, ge=1, le=1000)  # times as active as others, at first
    burst_length: PositiveInt = 5  # timestamps

    @classmethod
    def expand(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        generator = given.get("generator") or "null"  # which YAML reads as no value
        regime = given.get("regime", cls.model_fields["regime"].default)
        return {"name": f"{generator}-{regime}", **given, "generator": generator}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        everything = type(self).model_fields.keys()
        if self.regime == "persistent":
            shifting = {"break_at", "skew_after", "rerank", "newcomers", *self.changes}
            self.reject_unused(everything - shifting, "a persistent regime")
        elif self.shift_time > self.timestamps:
            raise ValueError(f"break_at must be one of the {self.timestamps} timestamps")
        elif not (self.changes or self.newcomers or self.skew_after is not None or self.rerank):
            raise ValueError("nothing would shift: set skew_after, rerank or newcomers")
        if self.regime != "gradual":
            self.reject_unused(everything - {"ramp"}, f"a {self.regime} regime")
        if not self.newcomers:
            self.reject_unused(everything - {"burst", "burst_length"}, "a graph without newcomers")
        if self.discretise is not None or self.flatten:
            raise ValueError("the oracle needs the generator's own times; set `timestamps` instead")
        if self.generated_events > MAX_GENERATED:
            raise ValueError(f"with inverses, this is over the limit of {MAX_GENERATED:,} events")
        return self

    @property
    def shift_time(self) -> int:
        return self.break_at or max(2, round(self.break_share * self.timestamps))

    @property
    def generated_events(self) -> int:
        return 2 * self.facts * self.timestamps

    @property
    def asked_both_ways(self) -> bool:
        return True


class Degree(Shift):
    """A graph whose entities differ in activity. The shift changes the skew and the ranks."""

    generator: Literal["degree"]  # type: ignore[assignment]
    regime: Regime = "break"
    skew: Skew = 0.5
    skew_after: Skew | None = 1.0
    rerank: Share = 0.5


class Burst(Shift):
    """A graph in which new entities arrive at the shift, with a burst of activity."""

    break_share: ClassVar[float] = 0.86  # where the default test split starts

    generator: Literal["burst"]  # type: ignore[assignment]
    regime: Regime = "break"
    newcomers: float = Field(0.1, ge=0, lt=1)


class Recurrence(Shift):
    """A graph in which recent facts tend to recur. The shift erases some facts' history."""

    changes: ClassVar[tuple[str, ...]] = ("strength_after", "forget")

    generator: Literal["recurrence"]  # type: ignore[assignment]
    decay: float = Field(0.95, gt=0, le=1)
    strength: Strength = 7.5
    strength_after: Strength | None = None
    forget: Share = 0.5  # of the facts, which lose their history

    @model_validator(mode="after")
    def _affordable(self) -> Self:
        lifetime = -45 / math.log(self.decay) if self.decay < 1 else math.inf
        memory = min(self.timestamps / 2, lifetime)
        if self.facts * self.timestamps * memory > _MAX_REMEMBERED:
            raise ValueError(
                "facts * timestamps * the timestamps that a fact is remembered for is over the "
                f"limit of {_MAX_REMEMBERED:,}"
            )
        return self


class Homophily(Shift):
    """A graph whose facts tend to join entities of one class. The shift reshuffles classes."""

    changes: ClassVar[tuple[str, ...]] = ("strength_after", "reshuffle")

    generator: Literal["homophily"]  # type: ignore[assignment]
    classes: PositiveInt = 250
    strength: Strength = 7.5
    strength_after: Strength | None = None
    reshuffle: Share = 0.5  # of the classes, whose members are assigned again

    @model_validator(mode="after")
    def _classes_fit(self) -> Self:
        if self.classes > self.entities:
            raise ValueError(f"{self.classes} classes need at least as many entities")
        return self


class Periodicity(Shift):
    """A graph whose support cycles through a pattern. The shift changes pattern and supports."""

    changes: ClassVar[tuple[str, ...]] = (
        "pattern_after",
        *(f"{side}_{kind}_after" for side in ("high", "low") for kind in ("entities", "relations")),
    )

    generator: Literal["periodicity"]  # type: ignore[assignment]
    pattern: Pattern = "HLNL"
    pattern_after: Pattern = "NHLL"
    high_entities: Entities = 30
    high_relations: PositiveInt = 2
    low_entities: Entities = 45
    low_relations: PositiveInt = 4
    high_entities_after: Entities = 90
    high_relations_after: PositiveInt = 8
    low_entities_after: Entities = 60
    low_relations_after: PositiveInt = 4

    def support(self, label: str, after: bool) -> tuple[int, int]:
        """The number of entities and of relations in the support of the label H, L or N."""
        if label == "N":
            return self.entities, self.relations
        name, when = "high" if label == "H" else "low", "_after" * after
        return getattr(self, f"{name}_entities{when}"), getattr(self, f"{name}_relations{when}")

    @model_validator(mode="after")
    def _supports_fit(self) -> Self:
        sides = {False, self.regime != "persistent"}
        high, low = ([self.support(label, after) for after in sides] for label in "HL")
        if (needed := max(high)[0] + max(low)[0]) > self.entities:
            raise ValueError(f"the high and low supports are disjoint, so need {needed} entities")
        if (needed := max(relations for _, relations in high + low)) > self.relations:
            raise ValueError(f"a support has {needed} relations, and the graph {self.relations}")
        return self
