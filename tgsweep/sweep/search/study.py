"""Optuna proposes and prunes configurations and picks the best, from validation values alone.

It works in rounds of a fixed size, so timing and the number of workers change nothing. The study
is never stored: a resumed sweep asks again, and the records answer.
"""

from collections.abc import Iterator, Mapping
from itertools import product

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from tgsweep.models.space import Range
from tgsweep.settings import Scalar
from tgsweep.sweep.config.model_entry import ModelEntry
from tgsweep.sweep.config.search import SearchConfig

Point = dict[str, Scalar]


class Search:
    """An Optuna study for one cell."""

    def __init__(self, model: ModelEntry, config: SearchConfig) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._model, self._config = model, config
        self._space = {name: self._distribution(name) for name in sorted(model.space)}
        self._grid = config.lists_grid(model)
        adaptive = config.sampler == "tpe" and not self._grid
        self.prunes = config.pruner is not None and config.configurations(model) > 1
        self._round = config.round if adaptive or self.prunes else config.configurations(model)
        sampler = optuna.samplers.TPESampler if adaptive else optuna.samplers.RandomSampler
        pruner: optuna.pruners.BasePruner = optuna.pruners.MedianPruner(config.round)
        if config.pruner == "halving":
            pruner = optuna.pruners.SuccessiveHalvingPruner(config.first_rung, config.factor)
        self._study = optuna.create_study(
            direction="maximize", sampler=sampler(seed=config.seed), pruner=pruner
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
        """Whether to stop a configuration of this round, given its mean validation at a rung."""
        self._asked[place].report(value, epoch)
        if self._asked[place].should_prune():
            self._pruned.add(place)
        return place in self._pruned

    def tell(self, values: Mapping[int, float | None]) -> None:
        """Reports the mean validation values of the configurations that were trained to the end.
        One that has no value and was not pruned has a seed that failed."""
        for place, trial in enumerate(self._asked):
            if (value := values.get(place)) is not None:
                self._study.tell(trial, value)
            else:
                self._study.tell(
                    trial, state=TrialState.PRUNED if place in self._pruned else TrialState.FAIL
                )

    def best(self) -> int | None:
        """The best configuration's position among all proposals. The first wins a tie."""
        if not self._study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]):
            return None
        return self._study.best_trial.number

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
