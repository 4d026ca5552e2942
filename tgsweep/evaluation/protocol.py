"""The choices that define an evaluation."""

from collections.abc import Iterable, Sequence
from typing import Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from tgsweep.data.sampling_config import Negatives
from tgsweep.settings import OneOrMore, Settings, digest

HistoryMode = Literal["online", "frozen"]
Filter = Literal["time-aware", "static", "raw"]
Ties = Literal["expected", "mean", "optimistic", "pessimistic"]
Averaging = Literal["event", "source", "batch"]  # the last is DyGLib's, for AUROC and AP
RankMetric = Literal["mrr", "hits@1", "hits@3", "hits@10"]
Metric = Literal[RankMetric, "auroc", "ap"]

HARD_NEGATIVES = (
    "hard negatives change what a negative looks like, not only how common it is, "
    "so correcting the prior alone would be wrong"
)


class EvalProtocol(Settings):
    """The settings that give one set of predictions. Tie rules and slices apply afterwards."""

    split: Literal["val", "test"]
    history: HistoryMode = "online"
    negatives: Negatives = Negatives()
    filter: Filter = "time-aware"
    revision: int = Field(0, exclude_if=lambda revision: not revision)  # of the code that tests

    @property
    def headline(self) -> Metric:
        """The metric that leads its table. One negative a query is too few to rank."""
        drawn = self.negatives.sampler not in ("all", "given")
        return "auroc" if drawn and self.negatives.count == 1 else "mrr"

    @property
    def key(self) -> str:
        return f"{self.split}-{digest(self.model_dump(mode='json'))}"


class Validation(Settings):
    """The value that early stopping and the search maximise, under the time-aware filter."""

    metric: Metric = "ap"
    negatives: Negatives = Negatives()
    history: HistoryMode = "online"
    # These two are left out at their defaults, so that older trials keep their ids.
    ties: Ties = Field("expected", exclude_if=lambda ties: ties == "expected")
    averaging: Averaging = Field("event", exclude_if=lambda averaging: averaging == "event")

    @model_validator(mode="after")
    def _metric_suits_negatives(self) -> Self:
        if self.negatives.sampler == "all" and self.metric in ("ap", "auroc"):
            raise ValueError(f"{self.metric} needs sampled negatives; use `metric: mrr` with all")
        cutoff = int(self.metric.partition("@")[2] or 0)
        if self.negatives.sampler not in ("all", "given") and cutoff > self.negatives.count:
            raise ValueError(f"{self.metric} is always 1 with so few negatives")
        return self

    @property
    def protocol(self) -> EvalProtocol:
        return EvalProtocol(split="val", history=self.history, negatives=self.negatives)


class ValidationConfig(Settings):
    """The config's `validation`. What it leaves out depends on the dataset."""

    metric: Metric | None = None
    negatives: Negatives | None = None
    history: HistoryMode | None = None

    def resolved(self, ranks_all: bool) -> Validation:
        """Completes a validation that names a metric or negatives."""
        pooled = self.metric in ("ap", "auroc")
        usual = Negatives(sampler="all" if ranks_all and not pooled else "random")
        negatives = self.negatives or usual
        metric = self.metric or ("mrr" if ranks_all and negatives.sampler == "all" else "ap")
        return Validation(metric=metric, negatives=negatives, history=self.history or "online")


class EvaluationConfig(Settings):
    """How the selected configurations are scored. Every combination is reported."""

    history: OneOrMore[HistoryMode] = ("online",)
    negatives: OneOrMore[Negatives] | None = None  # by default, they depend on the dataset
    filter: OneOrMore[Filter] = ("time-aware",)  # against all nodes; samples hold no true pair
    ties: OneOrMore[Ties] | None = None  # see `ties_for`
    averaging: OneOrMore[Literal["event", "source"]] = ("event",)
    by_time: int | Literal["timestamp"] | None = None
    by_relation: bool = False
    prevalence: float | None = Field(None, gt=0, lt=1)  # of true pairs, in deployment
    # A neural model is not ranked against all nodes where queries x nodes is above this.
    max_dense_pairs: PositiveInt | None = None

    @field_validator("by_time", mode="before")
    @classmethod
    def _buckets(cls, given: object) -> object:
        if given in (None, "timestamp") or (isinstance(given, int) and 2 <= given <= 10_000):
            return given
        raise ValueError("give a number of buckets from 2 to 10,000, or `timestamp`")

    @model_validator(mode="after")
    def _options_apply(self) -> Self:
        if self.negatives and (problem := self.unused_by(self.negatives)):
            raise ValueError(problem)
        return self

    def unused_by(self, negatives: Iterable[Negatives]) -> str | None:
        """An error message if an option would affect none of these negatives."""
        samplers = {each.sampler for each in negatives}
        if "all" not in samplers and self.filter != ("time-aware",):
            return "filter only affects `negatives: all`"
        if self.prevalence is not None and "random" not in samplers:
            return f"prevalence needs random negatives: {HARD_NEGATIVES}"
        return None

    def ties_for(self, official: Negatives | None) -> tuple[Ties, ...]:
        """The tie rules. TGB's data defaults to the mean rank, as its leaderboards do."""
        return self.ties or ("mean" if official else "expected",)

    def protocols(self, all_negatives: Sequence[Negatives]) -> list[EvalProtocol]:
        return [
            EvalProtocol(split=split, history=history, negatives=negatives, filter=name)
            for split in ("val", "test")
            for history in self.history
            for negatives in all_negatives
            for name in (self.filter if negatives.sampler == "all" else ("time-aware",))
        ]
