"""The progress of a running sweep, and the listener that receives it."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from tgsweep.evaluation.progress import Reached
from tgsweep.store.folder import SweepFolder
from tgsweep.store.schema import Cell, Record

OnTrial = Callable[[Record, Cell], None]  # called when a training has ended
Kind = tuple[str, str, bool]  # dataset checksum, model, and whether the job is a test
_TEST_SHARE = 0.2  # of a training's time, until one test has been timed


@dataclass
class Progress:
    """Counts of jobs by state. A trial that several cells share counts once for each."""

    trials: int
    tests: int  # selected runs to evaluate
    done: int = 0
    pruned: int = 0
    failed: int = 0
    tested: int = 0
    lanes: int = 1
    remaining: Counter[Kind] = field(default_factory=Counter)
    evaluations: list[tuple[str, Reached]] = field(default_factory=list)  # long ones, by model
    _seconds: dict[Kind, float] = field(default_factory=lambda: defaultdict(float))
    _timed: Counter[Kind] = field(default_factory=Counter)

    def timed(self, kind: Kind, seconds: float) -> None:
        self._seconds[kind] += seconds
        self._timed[kind] += 1

    @property
    def seconds_left(self) -> float | None:
        """An estimate from finished jobs of the same kind or, failing that, of the same model.
        It is None until every model with work left has finished a job, and never below what a
        running evaluation still needs."""
        means = {kind: self._seconds[kind] / count for kind, count in self._timed.items()}
        by_model = {model: seconds for (_, model, test), seconds in means.items() if not test}
        total = 0.0
        for kind, count in (+self.remaining).items():
            if kind not in means and kind[1] not in by_model:
                return None
            guess = by_model.get(kind[1], 0.0) * (_TEST_SHARE if kind[2] else 1)
            total += count * means.get(kind, guess)
        running = [reached.seconds_left for _, reached in self.evaluations]
        if None in running:
            return None
        return max(
            [total / max(1, min(self.lanes, self.remaining.total())), *filter(None, running)]
        )


class Listener:
    """Receives a sweep's folder, messages and progress. By default it ignores them."""

    def opened(self, folder: SweepFolder) -> None:
        pass

    def notice(self, message: str) -> None:
        pass

    def update(self, progress: Progress) -> None:
        pass
