"""Expands a config's probes into cases, and each case into the models that it trains."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tgsweep.data.dataset import Dataset
from tgsweep.errors import InputError
from tgsweep.probes.base import Case, Probe
from tgsweep.probes.catalog import TRAINING
from tgsweep.probes.graphs import Graph
from tgsweep.store.schema import DatasetEntry, ProbeCase
from tgsweep.sweep.config.model_entry import ModelEntry
from tgsweep.sweep.config.schema import MAX_TRIALS, SweepConfig


class CaseModel(NamedTuple):
    """A model as one case trains it."""

    model: ModelEntry
    seeds: list[int | None]
    about: ProbeCase


class Planned(NamedTuple):
    """One of a probe's cases, with its models."""

    probe: Probe
    case: Case
    case_models: list[CaseModel]

    def build(self, config: SweepConfig) -> Dataset:
        dataset = self.case.build()
        if config.rules.cuts_timestamps:  # the one rule that a probe takes over
            return replace(
                dataset,
                probe_training=dataset.probe_training.model_copy(update={"cuts_timestamps": True}),
            )
        return dataset


def plan_probes(
    config: SweepConfig, datasets: Sequence[tuple[DatasetEntry, Dataset]]
) -> list[Planned]:
    """Lists the cases without building their graphs, which together may not fit in memory."""
    streams = {(entry.name, entry.data_seed): dataset.stream for entry, dataset in datasets}
    graphs = []
    for source in config.datasets:
        for seed in source.data_seeds:
            stream = streams.get((source.name, seed))
            bipartite = (
                bool(stream.first_destination) if stream else getattr(source, "bipartite", False)
            )
            graphs.append(Graph(source.name, seed, stream, source.probe_step, bipartite))
    planned, named, total = [], set(), config.trials
    for probe in config.probes:
        for case in probe.cases(graphs):
            planned.append(Planned(probe, case, list(_case_models(config, probe, case))))
            for case_model in planned[-1].case_models:
                if (
                    key := (case_model.model.label, case_model.about.title, case.data_seed)
                ) in named:
                    raise InputError(f"probes: two entries run {key[0]} on {key[1]}; set `models`")
                named.add(key)
                total += trials_of(config, case_model)
            if total > MAX_TRIALS:
                raise InputError(
                    f"with the probes, this is over the limit of {MAX_TRIALS:,} trials"
                )
    return planned


def trials_of(config: SweepConfig, case_model: CaseModel) -> int:
    return config.search.configurations(case_model.model) * len(case_model.seeds)


def _case_models(config: SweepConfig, probe: Probe, case: Case) -> Iterator[CaseModel]:
    for name in probe.params.keys() & (TRAINING | case.params):
        raise InputError(f"probes: {probe.name} sets {name} itself")
    for model in config.probed_by(probe):
        params = model.known(probe.params | TRAINING | case.params)
        about = ProbeCase(
            probe=probe.name,
            dataset=case.dataset,
            variant=case.variant,
            size=case.size,
            params=params,
        )
        yield CaseModel(model.with_params(params), config.seeds_of(model, probe.runs), about)
