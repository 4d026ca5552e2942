"""Expands a config into cells. A cell is the search for one model on one dataset."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version

import numpy as np

from tgsweep import __version__, revisions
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
from tgsweep.store.schema import FORMAT, Cell, DatasetEntry, Manifest
from tgsweep.sweep.config.loading import stored_config
from tgsweep.sweep.config.model_entry import ModelEntry
from tgsweep.sweep.config.schema import SweepConfig
from tgsweep.sweep.planning.defaults import negatives_of, validation_of
from tgsweep.sweep.planning.probe_cases import plan_probes
from tgsweep.sweep.planning.revising import revisions_of, why_retrained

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
            negatives.update(negatives_of(config, source, dataset))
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
) -> list[str]:
    """Saves the datasets, cells and manifest, and returns messages about what they replace."""
    for model in config.models:
        if code := entry_of(model.key).code:
            folder.save_code(code)
    cells = []
    for dataset, own in plan_cells(config, datasets):
        folder.save_dataset(dataset)
        cells += own
    manifest = Manifest(
        name=name,
        config=config.model_dump(mode="json"),
        datasets=[entry for entry, _ in datasets],
        cells=[],
        versions={},
        clocks={entry.title: dataset.clock for entry, dataset in datasets if dataset.clock},
    )
    return _save(manifest, cells, folder)


def upgrade_plan(folder: SweepFolder, planned: Sequence[Cell] = ()) -> list[str]:
    """Plans an older version's sweep again, with its own settings and today's code.

    Args:
        folder: The sweep folder.
        planned: The config's cells, to stand in for any that are lost or whose dataset is.
    """
    config, cells = stored_config(folder), {_subject(cell): cell for cell in planned}
    for cell in stored_cells(folder):
        if not planned or folder.has_dataset(cell.dataset.checksum):
            model, validation = model_of(cell, config)
            cells[_subject(cell)] = _keyed(cell, model, config, validation)
    return _save(folder.manifest(), list(cells.values()), folder)


def _subject(cell: Cell) -> tuple[str, str]:
    return cell.dataset.title, cell.model


def _save(manifest: Manifest, cells: list[Cell], folder: SweepFolder) -> list[str]:
    """The manifest is written last, so it never names what the folder lacks."""
    messages = list(why_retrained(stored_cells(folder), cells))
    for cell in cells:
        if not folder.has_cell(cell.key):
            folder.save_cell(cell)
    manifest.format, manifest.cells = FORMAT, [cell.key for cell in cells]
    manifest.versions = {"tgsweep": __version__, **{name: version(name) for name in _LIBRARIES}}
    manifest.revisions = revisions.current()
    if replaced := folder.save_manifest(manifest):
        messages.append(f"The folder's earlier config and tables are now in {replaced}.")
    return messages


def stored_cells(folder: SweepFolder) -> list[Cell]:
    """The folder's cells. One from before format 3 gets the validation that its trials name."""
    keys = manifest.cells if (manifest := folder.readable_manifest()) else []
    cells = [folder.cell(key) for key in keys if folder.has_cell(key)]
    for cell in cells:
        trials = (trial for each in cell.configurations for trial in each.trials)
        if not cell.validation and (record := next(filter(None, map(folder.record, trials)), None)):
            cell.validation = record.spec.validation
    return cells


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
    return model, cell.validation or config.validation_for(source)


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
        *negatives_of(config, source, dataset),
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
    protocols = evaluation.protocols(negatives_of(config, source, dataset))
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
    validation = validation_of(config, source, dataset, model.config, kept[0])
    return _keyed(cell, model, config, validation)


def _keyed(cell: Cell, model: ModelEntry, config: SweepConfig, validation: Validation) -> Cell:
    """The cell with its validation, today's revisions and its key, and no trial yet."""
    tests = {"revision": sum(revisions.current(["negatives", "tests"]).values())}
    cell = cell.model_copy(update={"key": "", "configurations": [], "selected": None})
    cell.protocols = [each.model_copy(update=tests) for each in cell.protocols]
    cell.validation, cell.revisions = validation, revisions_of(model.key, validation, config.rules)
    parts = [
        cell.model_dump_json(exclude={"case"}),  # which its dataset's name and the model reflect
        model.model_dump_json(exclude={"datasets", "name" if model.code else "code"}),
        config.search.model_dump_json(exclude=None if config.search.pruner else _PRUNING),
    ]
    cell.key = digest(parts)
    return cell
