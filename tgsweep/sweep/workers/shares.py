"""Decides from their measured memory how many jobs share a GPU, or a node."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

from tgsweep.trial.spec import Job

MOST_PER_GPU = 8  # unless told otherwise; one thread launches all their steps
_HEADROOM = 1.25  # for fragmentation, and for later epochs' other shapes
_UNMEASURED_MB = 2000  # which the built-in models stay under at their defaults


class Shares(ABC):
    """The memory to reserve for a job: the measured peak for its model and sizes, plus 25%."""

    def __init__(self) -> None:
        self._measured: dict[Hashable, dict[str, float]] = {}  # shares, by kind and dataset
        self._suspicion: Counter[str] = Counter()  # by trial

    def share(self, job: Job) -> float:
        """It is infinite for a job that has to run alone."""
        return math.inf if self._suspicion[job.spec.id] > 1 else self._needed(job)

    def ready_to_send(self, job: Job) -> Job:
        """Makes the first job of a kind pause after one epoch, to report its memory."""
        return job if kind_of(job) in self._measured else replace(job, seconds=0)

    def measured(self, job: Job, share: float) -> None:
        shares = self._measured.setdefault(kind_of(job), {})
        shares[job.spec.data] = max(shares.get(job.spec.data, 0), _HEADROOM * share)

    def suspect(self, job: Job, strongly: bool = False) -> None:
        """Notes that the job's worker was lost. Once is a spot node's ordinary end. After twice the
        job runs alone, so that if it is the cause it takes no others with it."""
        self._suspicion[job.spec.id] += 1 + strongly

    def clear(self, job: Job) -> None:
        del self._suspicion[job.spec.id]

    def _needed(self, job: Job) -> float:
        measured = self._measured.get(kind_of(job), {})
        return measured.get(job.spec.data, max(measured.values(), default=self._guess(job)))

    @abstractmethod
    def _guess(self, job: Job) -> float:
        """The share of a kind that has not been measured on any dataset."""


class NodeShares(Shares):
    """Shares as megabytes of a node. No guess is above `trial_memory_gb`."""

    def __init__(self, trial_memory_gb: float | None) -> None:
        super().__init__()
        self._limit = 1000 * (trial_memory_gb or math.inf)
        self._largest: dict[tuple[str, bool], float] = {}  # by model, and whether it was a test

    def measured(self, job: Job, share: float) -> None:
        super().measured(job, share)
        key = (job.spec.model, bool(job.protocols))
        self._largest[key] = max(self._largest.get(key, 0), share)

    def _guess(self, job: Job) -> float:
        largest = self._largest.get((job.spec.model, bool(job.protocols)))
        return min(self._limit, 2 * largest if largest else _UNMEASURED_MB)


class GpuShares(Shares):
    """Shares as fractions of a GPU, which takes jobs while they add up to 1 at most.
    `trials_per_gpu` replaces the measurements."""

    def __init__(self, trials_per_gpu: int | None) -> None:
        super().__init__()
        self.lanes, self._fixed = trials_per_gpu or MOST_PER_GPU, trials_per_gpu is not None
        self._least: dict[Hashable, float] = {}  # by kind and dataset

    def share(self, job: Job) -> float:
        least = self._least.get((kind_of(job), job.spec.data), 0)
        return min(1, max(1 / self.lanes, super().share(job), least))

    def ready_to_send(self, job: Job) -> Job:
        return job if self._fixed else super().ready_to_send(job)

    def give_more(self, job: Job, given: float) -> bool:
        """Doubles the fraction of the job's kind. Returns False if it had the whole GPU."""
        key = (kind_of(job), job.spec.data)
        self._least[key] = max(self._least.get(key, 0), 2 * given)
        return given < 1

    def _needed(self, job: Job) -> float:
        return 0 if self._fixed else super()._needed(job)

    def _guess(self, job: Job) -> float:
        return 1 / 4


def kind_of(job: Job) -> Hashable:
    """The settings that affect a job's memory, which seeds, rates and the like do not."""
    sizes = (item for item in job.spec.params.items() if not isinstance(item[1], float))
    return job.spec.model, frozenset(sizes), job.protocols
