"""The stages of one cell: rounds of training, pruning, and the test of the winner."""

from collections.abc import Callable, Generator, Iterator, Mapping
from functools import partial
from statistics import fmean

from tgsweep.store.folder import SweepFolder
from tgsweep.store.job_results import JobResults
from tgsweep.store.schema import Cell, Configuration
from tgsweep.sweep.config.schema import SweepConfig
from tgsweep.sweep.planning.cells import model_of
from tgsweep.sweep.progress import Progress
from tgsweep.sweep.search.study import Point, Search, halving_bar
from tgsweep.trial.spec import Job, TrialSpec

_ALL = slice(None)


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
        self._runs: list[list[TrialSpec]] = []  # of each configuration, one for each seed
        self._reached: set[tuple[int, int | None]] = set()  # configuration and epoch
        self.waiting = 0  # jobs of the current stage
        self.stages = self._stages()

    def _stages(self) -> Iterator[list[Job]]:
        """Yields jobs, and is resumed once all of them have ended."""
        cell, search = self.cell, Search(self._model, self._config.search)
        stored = cell.model_copy()
        cell.configurations, cell.selected = [], None
        # Whatever TPE hears comes from the first seed, so more seeds retrace the same proposals.
        heard = slice(1) if search.adaptive else _ALL

        def save() -> None:
            # Retracing a search must not take back what the folder says about it.
            known = [each.trials for each in stored.configurations[: len(self._runs)]]
            if [each.trials for each in cell.configurations] != known:
                self._folder.save_cell(cell)

        for points in search.rounds():
            start = len(self._runs)
            places = [self._add(point) for point in points]
            save()
            if search.pruner == "median":
                losers = partial(self._below_median, search, start, heard)
                places = yield from self._prune(places, losers)
                save()
            # Halving waits at the first rung until every configuration has been proposed.
            rung = self._config.search.first_rung if search.pruner == "halving" else None
            epochs = {place: rung if self._can_stop(place, rung) else None for place in places}
            yield self._jobs(epochs)
            search.tell(
                {place - start: self._mean(place, epochs[place], heard) for place in places}
            )
        places = [place for place, each in enumerate(cell.configurations) if not each.pruned_at]
        if search.pruner == "halving":
            places = yield from self._prune(places, self._below_bar)
            if cell.configurations != stored.configurations:
                self._folder.save_cell(cell)
            yield self._jobs(dict.fromkeys(places))
        cell.selected = search.best({place: self._mean(place) for place in places})
        if cell != stored:
            self._folder.save_cell(cell)
        if cell.selected is None:
            self._progress.tests -= len(cell.seeds)
            self._progress.remaining[*self._kind, True] -= len(cell.seeds)
        else:
            yield [Job(spec, tuple(cell.protocols)) for spec in self._runs[cell.selected]]

    def _add(self, point: Point) -> int:
        """Adds a configuration to the cell, and returns its position."""
        self._runs.append(runs := [self._spec(point, seed) for seed in self.cell.seeds])
        trials = [spec.id for spec in runs]
        self.cell.configurations.append(Configuration(params=point, trials=trials))
        return len(self._runs) - 1

    def _prune(
        self, places: list[int], losers: Callable[[list[int], int], list[int]]
    ) -> Generator[list[Job], None, list[int]]:
        """Trains every seed to each rung in turn, and returns the configurations that pass all."""
        epoch = self._config.search.first_rung
        while judged := [place for place in places if self._can_stop(place, epoch)]:
            yield self._jobs(dict.fromkeys(judged, epoch))
            failed = {place for place in judged if self._mean(place, epoch) is None}
            stopped = failed.union(losers([each for each in judged if each not in failed], epoch))
            for place in stopped:
                self.cell.configurations[place].pruned_at = epoch
                sound = sum(
                    self._results.value(spec.id, epoch) is not None for spec in self._runs[place]
                )
                self._progress.pruned += sound
                self._progress.remaining[*self._kind, False] -= sound
            places = [place for place in places if place not in stopped]
            epoch *= self._config.search.factor
        return places

    def _below_median(
        self, search: Search, start: int, seeds: slice, places: list[int], epoch: int
    ) -> list[int]:
        values = {place: self._mean(place, epoch, seeds) or 0.0 for place in places}
        return [each for each in places if search.should_prune(each - start, epoch, values[each])]

    def _below_bar(self, places: list[int], epoch: int) -> list[int]:
        values = {place: self._mean(place, epoch) or 0.0 for place in places}
        distinct = {self._runs[place][0].id: values[place] for place in places}  # TPE may repeat
        bar = halving_bar(distinct.values(), self._config.search.factor) if places else 0.0
        return [place for place in places if values[place] < bar]

    def _can_stop(self, place: int, epoch: int | None) -> bool:
        """Whether a configuration is validated after every epoch, and has epochs left to save."""
        params = self._runs[place][0].params
        validated = params.get("stop_on") == "validation"
        return epoch is not None and validated and int(params["epochs"] or 0) > epoch

    def _jobs(self, epochs: Mapping[int, int | None]) -> list[Job]:
        """The jobs that take each configuration to its epoch, or the end, and are still to run."""
        new = [target for target in epochs.items() if target not in self._reached]
        self._reached.update(new)
        seconds = self._config.resources.checkpoint_seconds
        return [
            Job(spec, seconds=seconds, epochs=epoch)
            for place, epoch in new
            for spec in self._runs[place]
        ]

    def _mean(self, place: int, epoch: int | None = None, seeds: slice = _ALL) -> float | None:
        """The mean validation value. It is None if a seed failed, since a mean over the survivors
        would flatter the configuration."""
        values = [self._results.value(spec.id, epoch) for spec in self._runs[place][seeds]]
        return None if None in values else fmean(value for value in values if value is not None)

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
