"""The stages of one cell: rounds of training, pruning, and the test of the winner."""

from collections.abc import Generator, Iterator
from itertools import count
from statistics import fmean

from tgsweep.store.folder import SweepFolder
from tgsweep.store.job_results import JobResults
from tgsweep.store.schema import Cell, Configuration
from tgsweep.sweep.config.schema import SweepConfig
from tgsweep.sweep.planning.cells import model_of
from tgsweep.sweep.progress import Progress
from tgsweep.sweep.search.study import Point, Search
from tgsweep.trial.spec import Job, TrialSpec


class CellSearch:
    """Yields a cell's jobs stage by stage, and saves the cell as its search goes on."""

    def __init__(
        self,
        cell: Cell,
        config: SweepConfig,
        folder: SweepFolder,
        job_results: JobResults,
        progress: Progress,
    ) -> None:
        self.cell, self._config, self._folder = cell, config, folder
        self._results, self._progress = job_results, progress
        self._model, self._validation = model_of(cell, config)
        self._kind = (cell.dataset.checksum, self._model.key)
        progress.remaining[*self._kind, False] += cell.planned * len(cell.seeds)
        progress.remaining[*self._kind, True] += len(cell.seeds)
        self.waiting = 0  # jobs of the current stage
        self.stages = self._stages()

    def _stages(self) -> Iterator[list[Job]]:
        """Yields jobs, and is resumed once all of them have ended."""
        cell, search = self.cell, Search(self._model, self._config.search)
        stored = cell.model_copy()
        cell.configurations, cell.selected = [], None
        proposed: list[list[TrialSpec]] = []

        def save() -> None:
            # Retracing a search must not take back what the folder says about it.
            known = [each.trials for each in stored.configurations[: len(proposed)]]
            if [each.trials for each in cell.configurations] != known:
                self._folder.save_cell(cell)

        for points in search.rounds():
            runs = [[self._spec(point, seed) for seed in cell.seeds] for point in points]
            configurations = [
                Configuration(params=point, trials=[spec.id for spec in specs])
                for point, specs in zip(points, runs, strict=True)
            ]
            proposed += runs
            cell.configurations += configurations
            save()
            going = list(range(len(runs)))
            if search.prunes:
                going = yield from self._prune(search, runs, configurations)
                save()
            yield [self._job(spec) for place in going for spec in runs[place]]
            search.tell({place: self._mean(runs[place]) for place in going})
        cell.selected = search.best()
        if cell != stored:
            self._folder.save_cell(cell)
        if cell.selected is None:
            self._progress.tests -= len(cell.seeds)
            self._progress.remaining[*self._kind, True] -= len(cell.seeds)
        else:
            yield [Job(spec, tuple(cell.protocols)) for spec in proposed[cell.selected]]

    def _prune(
        self, search: Search, runs: list[list[TrialSpec]], configurations: list[Configuration]
    ) -> Generator[list[Job], None, list[int]]:
        """Trains every seed to each rung in turn, and returns the configurations that pass all."""
        settings, going = self._config.search, list(range(len(runs)))
        for rung in count():
            epoch = settings.first_rung * settings.factor**rung
            judged = [place for place in going if _can_stop(runs[place][0], epoch)]
            if not judged:
                break
            yield [self._job(spec, epoch) for place in judged for spec in runs[place]]
            for place in judged:
                value = self._mean(runs[place], epoch)
                if value is None or search.should_prune(place, epoch, value):
                    going.remove(place)
                    configurations[place].pruned_at = epoch
                    sound = sum(
                        self._results.value(spec.id, epoch) is not None for spec in runs[place]
                    )
                    self._progress.pruned += sound
                    self._progress.remaining[*self._kind, False] -= sound
        return going

    def _mean(self, runs: list[TrialSpec], epoch: int | None = None) -> float | None:
        """The mean validation value. It is None if a seed failed, since a mean over the survivors
        would flatter the configuration."""
        values = [self._results.value(spec.id, epoch) for spec in runs]
        return None if None in values else fmean(value for value in values if value is not None)

    def _job(self, spec: TrialSpec, epochs: int | None = None) -> Job:
        return Job(spec, seconds=self._config.resources.checkpoint_seconds, epochs=epochs)

    def _spec(self, point: Point, seed: int | None) -> TrialSpec:
        return TrialSpec(
            data=self.cell.dataset.checksum,
            model=self._model.key,
            params=self._model.resolve(point),
            seed=seed,
            validation=self._validation,
            protocol=self._config.protocol,
            revisions=self.cell.revisions,
        )


def _can_stop(spec: TrialSpec, epoch: int) -> bool:
    """Whether a trial is validated after every epoch, and has epochs left to save."""
    return spec.params.get("stop_on") == "validation" and int(spec.params["epochs"] or 0) > epoch
