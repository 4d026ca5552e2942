"""What a sweep folder says about the sweep, read once."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from tgsweep.evaluation.protocol import EvalProtocol
from tgsweep.probes.catalog import ProbeTask
from tgsweep.store.folder import SweepFolder
from tgsweep.store.schema import Cell, Configuration, Record, State


class Trial(NamedTuple):
    id: str
    cell: Cell
    configuration: Configuration
    seed: int | None
    record: Record | None

    @property
    def selected(self) -> bool:
        return self.id in self.cell.selected_trials

    @property
    def state(self) -> State:
        """A selected trial is pending until it has been tested."""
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
    def __init__(self, folder: SweepFolder) -> None:
        self.folder = folder
        self.manifest = folder.manifest()
        self.cells = [folder.cell(key) for key in self.manifest.cells]
        self._trials = {cell.key: self._read_trials(cell) for cell in self.cells}

    @property
    def trials(self) -> list[Trial]:
        """A trial that two datasets or models share is listed under each."""
        return [trial for trials in self._trials.values() for trial in trials]

    @property
    def unfinished(self) -> bool:
        pending = any(trial.state == "pending" for trial in self.trials)
        return pending or any(cell.unproposed for cell in self.cells)

    def runs(self, cell: Cell, protocol: EvalProtocol | ProbeTask) -> list[Trial]:
        """The selected configuration's, or none if one is missing: no mean drops a failed seed."""
        runs = [trial for trial in self._trials[cell.key] if trial.selected]
        return runs if all(run.record and run.record.is_evaluated(protocol) for run in runs) else []

    def tested(self) -> Iterator[tuple[EvalProtocol, list[Trial]]]:
        for cell in self.cells:
            for protocol in cell.protocols:
                if isinstance(protocol, EvalProtocol) and (runs := self.runs(cell, protocol)):
                    yield protocol, runs

    @cached_property
    def models(self) -> list[str]:
        """Their labels, in the config's order."""
        return list(dict.fromkeys(model["label"] for model in self.manifest.config["models"]))

    def _read_trials(self, cell: Cell) -> list[Trial]:
        distinct = {  # a search may propose a point twice
            trial: (configuration, seed)
            for configuration in cell.configurations
            for trial, seed in zip(configuration.trials, cell.seeds, strict=True)
        }
        return [
            Trial(trial, cell, *place, self.folder.record(trial))
            for trial, place in distinct.items()
        ]
