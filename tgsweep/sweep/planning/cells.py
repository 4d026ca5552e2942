"""Expands a config into cells. A cell is the search for one model on one dataset."""

from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import numpy as np

from tgsweep import __version__
from tgsweep.data.catalog import Source
from tgsweep.data.dataset import SPLITS, Dataset
from tgsweep.data.inspection import cautions
from tgsweep.data.loading import load
from tgsweep.data.sampling_config import Negatives
from tgsweep.data.tables.times import ticks_in
from tgsweep.errors import InputError, about
from tgsweep.evaluation.protocol import Validation
from tgsweep.models.plugins.registry import entry_of
from tgsweep.probes.catalog import VALIDATION, ProbeTask
from tgsweep.settings import digest
from tgsweep.store.folder import SweepFolder
from tgsweep.store.schema import Cell, DatasetEntry, Manifest
from tgsweep.sweep.config.model_entry import ModelEntry
from tgsweep.sweep.config.schema import SweepConfig
from tgsweep.sweep.planning.probe_cases import plan_probes

_MAX_NEGATIVES = 2 * 10**9  # in one split: 18 GB
_PRUNING = {"pruner", "first_rung", "factor"}
_LIBRARIES = ("numpy", "optuna", "pandas", "pyarrow", "ray", "scipy", "torch")

Loaded = tuple[DatasetEntry, Dataset]


def load_datasets(config: SweepConfig) -> Iterator[Loaded]:
    negatives: set[Negatives] = set()
    for source in config.datasets:
        for data_seed in source.data_seeds:
            dataset = load(source, data_seed, config.rules)
            with about(source.name):
                dataset.require_enough_to_evaluate()
                _check_negatives(config, source, dataset)
                _check_models(config.models_for(source), dataset)
            negatives.update(config.evaluation.negatives_for(_usual_negatives(source, dataset)))
            yield _entry(source.name, data_seed, dataset), dataset
    if negatives and (problem := config.evaluation.unused_by(negatives)):
        raise InputError(f"evaluation: {problem}")


def _entry(name: str, data_seed: int | None, dataset: Dataset) -> DatasetEntry:
    return DatasetEntry(
        name=name,
        data_seed=data_seed,
        checksum=dataset.checksum,
        nodes=dataset.stream.graph.nodes,
        events=len(dataset.events),
        ticks_per_unit=dataset.stream.ticks_per_unit,
        relations=dataset.stream.relation_labels,
        official=dataset.official,
    )


def describe(entry: DatasetEntry, dataset: Dataset) -> str:
    """A line about a dataset, with enough for a misread file to show before any training."""
    events, splits = dataset.events, (f"{dataset.span(split).size:,} {split}" for split in SPLITS)
    times = np.count_nonzero(np.diff(events.time)) + 1
    text = (
        f"{entry.title}: {entry.nodes:,} nodes, {times:,} timestamps, events: {', '.join(splits)}"
    )
    if dataset.stream.has_inverses:
        text += f" ({len(entry.relations) // 2:,} relations, each fact in both directions)"
    elif dataset.stream.undirected:
        text += " (undirected: each event in both directions)"
    graph = dataset.stream.graph
    if graph.edge_features or graph.node_features:
        text += f"; {graph.edge_features} edge and {graph.node_features} node features"
    return ". ".join([text, *cautions(dataset.stream)])


def save_plan(
    name: str, config: SweepConfig, datasets: list[Loaded], folder: SweepFolder
) -> Path | None:
    """Saves the datasets, cells and manifest, and returns where any replaced config is kept. The
    manifest is written last, so it never names what the folder lacks."""
    keys = []
    for model in config.models:
        if code := entry_of(model.key).code:
            folder.save_code(code)
    for dataset, cells in plan_cells(config, datasets):
        folder.save_dataset(dataset)
        for cell in cells:
            if not folder.has_cell(cell.key):
                folder.save_cell(cell)
            keys.append(cell.key)
    manifest = Manifest(
        name=name,
        config=config.model_dump(mode="json"),
        datasets=[entry for entry, _ in datasets],
        cells=keys,
        versions={"tgsweep": __version__, **{library: version(library) for library in _LIBRARIES}},
        clocks={entry.title: dataset.clock for entry, dataset in datasets if dataset.clock},
    )
    return folder.save_manifest(manifest)


def plan_cells(config: SweepConfig, datasets: list[Loaded]) -> Iterator[tuple[Dataset, list[Cell]]]:
    probes = plan_probes(config, datasets)
    for entry, dataset in datasets:
        models = config.models_for(config.source(entry.name))
        yield dataset, [_cell(config, model, entry, dataset) for model in models]
    for planned in probes:
        dataset, cells = planned.build(config), []
        for model, seeds, case in planned.case_models:
            cell = Cell(
                key="",
                dataset=_entry(case.title, planned.case.data_seed, dataset),
                model=model.label,
                seeds=seeds,
                planned=config.search.configurations(model),
                protocols=[ProbeTask(probe=case.probe)],
                case=case,
            )
            cells.append(_keyed(cell, model, config, VALIDATION))
        yield dataset, cells


def model_of(cell: Cell, config: SweepConfig) -> tuple[ModelEntry, Validation]:
    """The model as this cell trains it, and what selects among its configurations."""
    if cell.case:
        model = next(each for each in config.models if each.label == cell.model)
        return model.with_params(cell.case.params), VALIDATION
    source = config.source(cell.dataset.name)
    model = next(each for each in config.models_for(source) if each.label == cell.model)
    return model, config.validation_for(source)


def _usual_negatives(source: Source, dataset: Dataset) -> Negatives | None:
    return dataset.official or (Negatives(sampler="all") if source.asked_both_ways else None)


def _check_models(models: list[ModelEntry], dataset: Dataset) -> None:
    if (
        any(model.may_be("static_graph", True) for model in models)
        and not dataset.stream.has_inverses
    ):
        raise InputError("`static_graph` reads entities' names, so it needs a knowledge graph")


def _check_negatives(config: SweepConfig, source: Source, dataset: Dataset) -> None:
    queries = max(dataset.span("val").size, dataset.span("test").size)
    for negatives in (
        config.validation_for(source).negatives,
        *config.evaluation.negatives_for(_usual_negatives(source, dataset)),
    ):
        if negatives.sampler == "given" and dataset.given_negatives is None:
            raise InputError(
                "`negatives: given` needs a `negatives` file, or a TGB folder that lists them, "
                "with its own split and times"
            )
        if negatives.horizon is not None:
            ticks_in(negatives.horizon, dataset.stream.ticks_per_unit)
        if queries * negatives.count > _MAX_NEGATIVES:
            raise InputError(
                f"{negatives.count:,} negatives for each of {queries:,} queries is over the limit "
                f"of {_MAX_NEGATIVES:,}; `all` stores none"
            )


def _cell(config: SweepConfig, model: ModelEntry, entry: DatasetEntry, dataset: Dataset) -> Cell:
    evaluation, source = config.evaluation, config.source(entry.name)
    protocols = evaluation.protocols(_usual_negatives(source, dataset))
    pairs = dataset.span("test").size * dataset.stream.graph.destinations
    kept = protocols
    if not entry_of(model.key).counts and (most := evaluation.max_dense_pairs):
        kept = [
            each
            for each in protocols
            if each.negatives.sampler != "all" or pairs * each.negatives.share <= most
        ]
    if not kept:
        raise InputError(
            f"{entry.name}: ranking {pairs:,} pairs is over evaluation.max_dense_pairs, which "
            f"leaves {model.label} with nothing to be tested on; set it to null"
        )
    cell = Cell(
        key="",
        dataset=entry,
        model=model.label,
        seeds=config.seeds_of(model),
        planned=config.search.configurations(model),
        protocols=[*kept],
        too_dense=kept != protocols,
    )
    return _keyed(cell, model, config, config.validation_for(source))


def _keyed(cell: Cell, model: ModelEntry, config: SweepConfig, validation: Validation) -> Cell:
    parts = [
        cell.model_dump_json(exclude={"case"}),  # which its dataset's name and the model reflect
        model.model_dump_json(exclude={"datasets", "name" if model.code else "code"}),
        config.search.model_dump_json(exclude=None if config.search.pruner else _PRUNING),
        validation.model_dump_json(),
    ]
    return cell.model_copy(update={"key": digest(parts)})
