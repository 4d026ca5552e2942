"""Prepares a damaged sweep folder, so that the driver runs just the jobs whose files were lost."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tgsweep.data.dataset import Dataset
from tgsweep.data.loading import load
from tgsweep.errors import DamagedFileError, InputError, listed
from tgsweep.models.plugins.naming import resolve
from tgsweep.models.plugins.registry import entry_of
from tgsweep.store.contents import Contents
from tgsweep.store.damage import damaged_files, missing_files
from tgsweep.store.folder import DAMAGED, SweepFolder
from tgsweep.store.schema import Cell, DatasetEntry, Manifest
from tgsweep.sweep.config.loading import stored_config
from tgsweep.sweep.planning.cells import plan_cells, stored_cells, upgrade_plan


def set_damaged_aside(folder: SweepFolder) -> list[str]:
    """Moves damaged files out of the way, so that they count as missing. Returns messages."""
    if not (names := list(damaged_files(folder, thorough=True))):
        return []
    for name in names:
        folder.set_aside(name)
    return [f"Damaged, and moved to {folder.shown_path / DAMAGED}: {listed(names)}."]


def repair(folder: SweepFolder) -> tuple[list[str], bool]:
    """Restores the folder's code, data and cells, and plans an older version's sweep again if it
    has results to add. Returns messages, and whether today's code may run its jobs."""
    manifest = folder.manifest()
    messages = set_damaged_aside(folder) + _restore_code(folder, manifest)
    cells, planned = stored_cells(folder), list[Cell]()
    needed = {each.checksum for each in [*manifest.datasets, *(cell.dataset for cell in cells)]}
    lost_data = [checksum for checksum in sorted(needed) if not folder.has_dataset(checksum)]
    lost_cells = [key for key in manifest.cells if not folder.has_cell(key)]
    if lost_data or lost_cells:
        planned = _planned_again(folder, manifest)
        for cell in (cell for cell in planned if cell.key in lost_cells):
            folder.save_cell(cell)
        lost = [f"data/{each}" for each in lost_data] + [f"cells/{key}.json" for key in lost_cells]
        messages.append(f"Rebuilding from the config: {listed(lost)}.")
    if not all(map(folder.has_cell, manifest.cells)):  # today's code plans them differently
        return messages + upgrade_plan(folder, planned), True

    contents = Contents(folder)
    if manifest.is_current:
        return messages + prepare_rebuilding(contents, bool(lost_cells)), True
    # Today's code must add nothing to an older version's results.
    results_lost = any(name.startswith("predictions/") for name in missing_files(contents))
    if results_lost or contents.unfinished or contents.failures():
        return messages + upgrade_plan(folder, planned), True
    return messages, False


def prepare_rebuilding(contents: Contents, cells_lost: bool = False) -> list[str]:
    """Names the missing files. If trials may be trained again, it archives the tables, since a
    training need not repeat to the last digit on another device. Returns messages."""
    folder, missing = contents.folder, list(missing_files(contents))
    messages = [f"Rebuilding: {listed(missing)}."] if missing else []
    retrains = cells_lost or any(not name.startswith("predictions/") for name in missing)
    if retrains and folder.has_tables():
        messages.append(f"The tables as they were are now in {folder.archive(contents.manifest)}.")
    return messages


def _restore_code(folder: SweepFolder, manifest: Manifest) -> list[str]:
    messages = []
    for model in manifest.config["models"]:
        if (code := model.get("code")) and not folder.has_code(code):
            with suppress(InputError):
                if resolve(model["name"], Path())[1] == code and (source := entry_of(code).code):
                    folder.save_code(source)
                    messages.append(f"Copied {model['name']} into the folder again.")
                    continue
            raise _not_restored(folder, f"models/{code}.json", model["name"])
    return messages


def _planned_again(folder: SweepFolder, manifest: Manifest) -> list[Cell]:
    """The cells of the folder's config as today's code plans them. It saves their datasets."""
    datasets, cells = [(entry, _dataset(folder, entry)) for entry in manifest.datasets], []
    for dataset, own in plan_cells(stored_config(folder), datasets):
        folder.save_dataset(dataset)
        cells += own
    return cells


def _dataset(folder: SweepFolder, entry: DatasetEntry) -> Dataset:
    """The stored dataset or else its source's, if that is still the same."""
    with suppress(DamagedFileError):
        return replace(folder.dataset(entry.checksum), official=entry.official)
    config = stored_config(folder)
    source = config.source(entry.name)
    with suppress(InputError, OSError):
        if (dataset := load(source, entry.data_seed, config.rules)).checksum == entry.checksum:
            return dataset
    raise _not_restored(folder, f"data/{entry.checksum}", getattr(source, "path", entry.title))


def _not_restored(folder: SweepFolder, name: str, origin: object) -> InputError:
    return InputError(
        f"{folder.shown_path / name} is damaged or missing, and {origin} is gone or no longer "
        f"gives the same. Put that back and resume, or {folder.launch_advice}"
    )
