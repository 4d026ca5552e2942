"""Optuna proposes and prunes configurations and picks the best, from validation values alone.

It works in rounds of a fixed size, so timing and the number of workers change nothing. The study
is never stored: a resumed sweep asks again, and the records answer.
"""

from collections.abc import Collection, Iterator, Mapping
from itertools import product

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import TrialState

from tgsweep.models.space import Range
from tgsweep.settings import Scalar
from tgsweep.sweep.config.model_entry import ModelEntry
from tgsweep.sweep.config.search import SearchConfig

Point = dict[str, Scalar]
_RANDOM_TRIALS = 4  # before TPE takes over; fixed, so that more trials extend the same search


class Search:
    """An Optuna study for one cell."""

    def __init__(self, model: ModelEntry, config: SearchConfig) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._model, self._config = model, config
        self._space = {name: self._distribution(name) for name in sorted(model.space)}
        self._grid = config.lists_grid(model)
        self.adaptive = config.sampler == "tpe" and not self._grid
        self.pruner = config.pruner if config.configurations(model) > 1 else None
        in_rounds = self.adaptive or self.pruner == "median"
        self._round = config.round if in_rounds else config.configurations(model)
        self._study = optuna.create_study(
            direction="maximize",
            sampler=TPESampler(seed=config.seed, n_startup_trials=_RANDOM_TRIALS)
            if self.adaptive
            else RandomSampler(config.seed),
            pruner=optuna.pruners.MedianPruner(config.round),
        )
        self._asked: list[optuna.Trial] = []
        self._pruned: set[int] = set()

    def rounds(self) -> Iterator[list[Point]]:
        """Yields each round's configurations. Call `tell` before taking the next round."""
        # Listed here: Optuna's GridSampler shuffles, and raises from the last tell.
        grid, total = self._grid_points(), self._config.configurations(self._model)
        for start in range(0, total, self._round):
            size = min(self._round, total - start)
            self._asked = [self._study.ask({} if self._grid else self._space) for _ in range(size)]
            self._pruned = set()
            yield [next(grid) if self._grid else trial.params for trial in self._asked]

    def should_prune(self, place: int, epoch: int, value: float) -> bool:
        """Whether `median` stops a configuration of this round, given its value at a rung."""
        self._asked[place].report(value, epoch)
        if self._asked[place].should_prune():
            self._pruned.add(place)
        return place in self._pruned

    def tell(self, values: Mapping[int, float | None]) -> None:
        """Reports the validation values of this round's configurations, by position in it.
        One that has no value and was not pruned has a seed that failed."""
        for place, trial in enumerate(self._asked):
            if (value := values.get(place)) is not None:
                self._study.tell(trial, value)
            else:
                self._study.tell(
                    trial, state=TrialState.PRUNED if place in self._pruned else TrialState.FAIL
                )

    def best(self, values: Mapping[int, float | None] | None = None) -> int | None:
        """The best configuration's position among all proposals. The first wins a tie.

        Args:
            values: What to select by, by position. By default, the values that were told.
        """
        if values is None:
            complete = self._study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
            values = {trial.number: trial.value for trial in complete}
        places = sorted(place for place, value in values.items() if value is not None)
        selection = optuna.create_study(direction="maximize", sampler=RandomSampler())
        selection.add_trials(optuna.trial.create_trial(value=values[place]) for place in places)
        return places[selection.best_trial.number] if places else None

    def _grid_points(self) -> Iterator[Point]:
        choices = {
            name: each for name, each in self._model.space.items() if isinstance(each, tuple)
        }
        return (dict(zip(choices, values, strict=True)) for values in product(*choices.values()))

    def _distribution(self, name: str) -> BaseDistribution:
        options = self._model.space[name]
        if not isinstance(options, Range):
            return CategoricalDistribution(options)
        if self._model.is_integer(name):
            return IntDistribution(int(options.low), int(options.high), options.log)
        return FloatDistribution(options.low, options.high, options.log)


def halving_bar(values: Collection[float], factor: int) -> float:
    """The value that the top 1 / `factor` of a rung reach. Optuna's own halving is asynchronous:
    it judges each trial against the earlier ones alone, so their order would matter."""
    return sorted(values, reverse=True)[(len(values) - 1) // factor]
