"""A snapshot of a sweep folder: its manifest, cells and trials."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from tgsweep import revisions
from tgsweep.evaluation.protocol import EvalProtocol
from tgsweep.probes.catalog import ProbeTask
from tgsweep.store.folder import SweepFolder, record_name
from tgsweep.store.schema import Cell, Configuration, Record, State


class Trial(NamedTuple):
    """One configuration of a model, trained on one dataset with one seed."""

    id: str  # names the trial's files in the sweep folder
    cell: Cell  # the model and the dataset
    configuration: Configuration  # the values of the searched parameters
    seed: int | None  # None for a model without randomness
    record: Record | None  # the stored results; None until the trial's first job ends

    @property
    def selected(self) -> bool:
        return self.id in self.cell.selected_trials

    @property
    def state(self) -> State:
        """Done, pruned, failed or pending. A selected trial is pending until it is tested."""
        if self.record is None:
            return "pending"
        if self.record.error:
            return "failed"
        if self.selected:
            return "done" if all(map(self.record.is_evaluated, self.cell.protocols)) else "pending"
        if self.configuration.pruned_at:
            return "pruned"
        return "done" if self.record.reaches(None) else "pending"


class Contents:
    """The state of a sweep, read from its folder once. `tgsweep.status` returns one.

    Attributes:
        folder: The sweep folder, which reads predictions and checkpoints on demand.
        manifest: The sweep's name, resolved config and datasets.
        cells: One hyperparameter search for each model and dataset.
    """

    def __init__(self, folder: SweepFolder) -> None:
        self.folder = folder
        self.manifest = folder.manifest()
        self.cells = [folder.cell(key) for key in self.manifest.cells]
        self._trials = {cell.key: self._read_trials(cell) for cell in self.cells}

    @property
    def trials(self) -> list[Trial]:
        """All trials. One that two datasets or models share is listed under each."""
        return [trial for trials in self._trials.values() for trial in trials]

    @property
    def unfinished(self) -> bool:
        pending = any(trial.state == "pending" for trial in self.trials)
        return pending or any(cell.unproposed for cell in self.cells)

    @property
    def missing_records(self) -> list[str]:
        """The files of trials that have no record, although their search is over."""
        ended = (trial for trial in self.trials if trial.cell.selected is not None)
        return list(dict.fromkeys(record_name(trial.id) for trial in ended if not trial.record))

    def require_records(self) -> None:
        """Raises if a record is lost, which would drop a model from the results in silence."""
        if missing := self.missing_records:
            raise self.folder.damage(missing[0])

    @property
    def outdated(self) -> list[str]:
        """A message, if the code has changed since the launch in a way that may move results."""
        names = [model["name"] for model in self.manifest.config["models"]]
        now = revisions.current([*revisions.GENERAL, *names])
        if not (changes := revisions.changes_between(self.manifest.revisions, now)):
            return []
        return [
            f"These results are from tgsweep {self.manifest.versions['tgsweep']}. Since then, "
            f"{'; '.join(each.reason for each in changes)}. A new `launch` retrains what changed."
        ]

    def runs(self, cell: Cell, protocol: EvalProtocol | ProbeTask) -> list[Trial]:
        """The cell's selected trials, or [] if one is untested, so that no mean drops a seed."""
        runs = [trial for trial in self._trials[cell.key] if trial.selected]
        return runs if all(run.record and run.record.is_evaluated(protocol) for run in runs) else []

    def tested(self) -> Iterator[tuple[EvalProtocol, list[Trial]]]:
        """Yields the runs of each cell under each protocol that all of them were tested with."""
        for cell in self.cells:
            for protocol in cell.protocols:
                if isinstance(protocol, EvalProtocol) and (runs := self.runs(cell, protocol)):
                    yield protocol, runs

    def failures(self) -> list[tuple[str, list[Trial]]]:
        """The failed trials, grouped by cause. The most frequent cause comes first."""
        causes: dict[str, list[Trial]] = {}
        for trial in self.trials:
            if trial.record and trial.record.error:
                causes.setdefault(trial.record.cause, []).append(trial)
        return sorted(causes.items(), key=lambda item: -len(item[1]))

    @cached_property
    def models(self) -> list[str]:
        """The models' labels, in the config's order."""
        return list(dict.fromkeys(model["label"] for model in self.manifest.config["models"]))

    def _read_trials(self, cell: Cell) -> list[Trial]:
        distinct = {  # a search may propose a point twice
            trial: (configuration, seed)
            for configuration in cell.configurations
            for trial, seed in zip(configuration.trials, cell.seeds, strict=True)
        }
        record = self.folder.record
        return [Trial(trial, cell, *place, record(trial)) for trial, place in distinct.items()]
