"""A sweep's config, checked in full before anything starts."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from tgsweep.data.catalog import Source
from tgsweep.data.sampling_config import Negatives
from tgsweep.data.sources import MAX_GENERATED
from tgsweep.data.synthetic.configs import Shift
from tgsweep.errors import unknown
from tgsweep.evaluation.protocol import EvaluationConfig, Validation, ValidationConfig
from tgsweep.models.catalog import ORACLE
from tgsweep.models.configs import ModelConfig
from tgsweep.probes.base import OnGraphs, Probe
from tgsweep.probes.catalog import ProbeEntry
from tgsweep.protocols import PROTOCOLS, ProtocolName, ProtocolRules
from tgsweep.settings import AnyNumber, OneOrMore, Seeds, Settings, explain
from tgsweep.sweep.config.model_entry import ModelEntry
from tgsweep.sweep.config.search import SearchConfig

ATTEMPTS = 3  # at a job whose worker dies, and at starting a worker
MAX_TRIALS = 1_000_000


class Resources(Settings):
    """Where and within which limits jobs run. None of this is part of a trial's identity."""

    device: Literal["auto", "cpu", "gpu"] = "auto"
    deterministic: Literal["auto"] | bool = "auto"  # on a GPU
    workers: PositiveInt | None = None  # at most, of each kind; by default as many as fit
    threads: PositiveInt = 1  # per worker
    trials_per_gpu: int | None = Field(None, ge=1, le=32)  # by default, from measured memory
    trial_seconds: PositiveFloat | None = None  # for its training, and again for its test
    trial_memory_gb: PositiveFloat | None = None  # of a CPU worker's process
    checkpoint_seconds: NonNegativeFloat = 600  # the most training that a crash can lose

    def wants_gpu(self, model: type[ModelConfig]) -> bool:
        """Whether that model runs on a GPU, if there is one."""
        return model.prefers_gpu if self.device == "auto" else self.device == "gpu"


class SweepConfig(Settings):
    """A whole config. Its validators check how the sections fit together."""

    datasets: AnyNumber[Source] = ()
    models: OneOrMore[ModelEntry]
    seeds: Seeds = (0, 1, 2, 3, 4)
    search: SearchConfig = SearchConfig()
    validation: ValidationConfig = ValidationConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    variants: tuple[tuple[str, ...], ...] = ()  # lists of datasets to compare with each other
    protocol: ProtocolName = "strict"
    probes: AnyNumber[ProbeEntry] = ()
    resources: Resources = Resources()

    @field_validator("models")
    @classmethod
    def _with_oracle(cls, models: tuple[ModelEntry, ...], info: ValidationInfo) -> Any:
        generated = any(isinstance(source, Shift) for source in info.data.get("datasets", ()))
        if generated and all(model.name != ORACLE for model in models):
            return (*models, ModelEntry.model_validate(ORACLE))
        return models

    @model_validator(mode="after")
    def _probes_fit(self) -> Self:
        labels = [model.label for model in self.models if model.name != ORACLE]
        names = [source.name for source in self.datasets]
        for place, probe in enumerate(self.probes):
            where, models = f"probes[{place}]", self.probed_by(probe)
            _require_among(f"{where}.models", "model", probe.models, labels)
            if isinstance(probe, OnGraphs):
                _require_among(f"{where}.datasets", "dataset", probe.datasets, names)
            known = {name: None for model in models for name in model.config.model_fields}
            _require_among(f"{where}.params", "parameter", probe.params, known)
            for model in models:
                _require_distinct(
                    "models", "label", [each for each in labels if each == model.label]
                )
                if model.may_be("static_graph", True):
                    raise ValueError(
                        f"{where}: its graphs have no names for `static_graph` to read"
                    )
                try:
                    changed = model.with_params(model.known(probe.params))
                except ValidationError as error:
                    raise ValueError(f"{where}: {model.label}: {explain(error)}") from error
                if changed.label != model.label or changed.may_be(
                    "padding", "batch"
                ) > model.may_be("padding", "batch"):
                    raise ValueError(
                        f"{where}.params: set an option that leaks on the model itself"
                    )
        if not self.probes and any(source.probe_step for source in self.datasets):
            raise ValueError("datasets: probe_step has no effect without `probes`")
        return self

    @model_validator(mode="after")
    def _names_fit(self) -> Self:
        names = [source.name for source in self.datasets]
        if not (names or self.probes):
            raise ValueError("datasets: this key is required, unless there are `probes`")
        _require_distinct("datasets", "name", names)
        for place, model in enumerate(self.models):
            _require_among(f"models[{place}].datasets", "dataset", model.datasets, names)
            probed = any(model in self.probed_by(probe) for probe in self.probes)
            if not (probed or any(map(model.runs_on, self.datasets))):
                problem = (
                    "only a generated knowledge graph has an oracle"
                    if model.name == ORACLE
                    else "no dataset or probe runs it"
                )
                raise ValueError(f"models[{place}]: {problem}")
        for source in self.datasets:
            if not ((labels := [model.label for model in self.models_for(source)]) or self.probes):
                raise ValueError(f"datasets: no model runs on {source.name!r}")
            _require_distinct("models", "label", labels)
            try:
                self.validation_for(source)
            except ValidationError as error:
                raise ValueError(f"validation: {explain(error)}") from error
        if not any(map(self.models_for, self.datasets)):
            self.reject_unused(
                type(self).model_fields.keys() - {"validation", "evaluation"}, "probes"
            )
        return self

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for place, model in enumerate(self.models):
            if self.search.sampler == "grid" and math.isinf(model.grid_size):
                raise ValueError(
                    f"models[{place}].params: a grid cannot list a range; "
                    "give choices, or set `search: {sampler: tpe}`"
                )
        data_seeds = {dataset.name: dataset.data_seeds for dataset in self.datasets}
        for group in self.variants:
            for name in group:
                if name not in data_seeds:
                    raise ValueError(f"variants: {unknown('dataset', name, data_seeds)}")
            if len(set(group)) < max(2, len(group)) or len({data_seeds[n] for n in group}) > 1:
                raise ValueError("variants: list two or more datasets, with the same data seeds")
        generated = sum(each.generated_events * len(each.data_seeds) for each in self.datasets)
        if generated > MAX_GENERATED:
            raise ValueError(
                f"datasets: all seeds together generate {generated:,} events, and the limit is "
                f"{MAX_GENERATED:,}"
            )
        if self.trials > MAX_TRIALS:
            raise ValueError(f"this is {self.trials:,} trials, and the limit is {MAX_TRIALS:,}")
        return self

    @model_validator(mode="after")
    def _suits_the_protocol(self) -> Self:
        if not self.rules.cuts_timestamps:
            if any(model.may_be("padding", "batch") for model in self.models):
                raise ValueError(
                    "`padding: batch` lets a score see its batch, so it needs `protocol: dyglib`"
                )
            return self
        plain = [Negatives(sampler=name) for name in ("random", "historical", "inductive")]
        departures = {
            "validation": self.validation.resolved(ranks_all=False) != Validation(),
            "evaluation.history": self.evaluation.history != ("online",),
            "evaluation.negatives": not set(self.evaluation.negatives or ()) <= set(plain),
            "a model's training negatives": any(
                model.may_be("negatives", "historical") or model.may_be("replace", "both")
                for model in self.models
            ),
        }
        for option, departs in departures.items():
            if departs:
                raise ValueError(
                    f"`protocol: dyglib` fixes {option}: it is online, with one random, historical "
                    "or inductive negative per event, and trains and stops on random ones"
                )
        return self

    @property
    def rules(self) -> ProtocolRules:
        return PROTOCOLS[self.protocol]

    def models_for(self, source: Source) -> list[ModelEntry]:
        return [model for model in self.models if model.runs_on(source)]

    def probed_by(self, probe: Probe) -> list[ModelEntry]:
        models = (model for model in self.models if model.name != ORACLE)
        return [model for model in models if probe.models is None or model.label in probe.models]

    def validation_for(self, source: Source) -> Validation:
        return self.validation.resolved(source.asked_both_ways)

    def source(self, name: str) -> Source:
        return next(source for source in self.datasets if source.name == name)

    @property
    def trials(self) -> int:
        """The number of trials, without the probes', which depend on the data."""
        return sum(
            len(source.data_seeds) * self.trials_of(model)
            for source in self.datasets
            for model in self.models_for(source)
        )

    def seeds_of(
        self, model: ModelEntry, instead: tuple[int, ...] | None = None
    ) -> list[int | None]:
        return list(instead or self.seeds) if model.config.seeded else [None]

    def trials_of(self, model: ModelEntry) -> int:
        """The number of a model's trials on one dataset."""
        return self.search.configurations(model) * len(self.seeds_of(model))


def _require_distinct(key: str, option: str, names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{key}: two are called {name!r}; give each its own `{option}`")


def _require_among(
    key: str, kind: str, given: Iterable[str] | None, valid: Collection[str]
) -> None:
    for name in given or ():
        if name not in valid:
            raise ValueError(f"{key}: {unknown(kind, name, valid)}")
