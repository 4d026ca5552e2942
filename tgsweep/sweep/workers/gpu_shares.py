"""Decides how many jobs share a GPU."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

from tgsweep.trial.spec import Job

MOST_PER_GPU = 8  # unless told otherwise; one thread launches all their steps
_UNMEASURED = 1 / 4
_HEADROOM = 1.25  # for fragmentation, and for later epochs' other shapes


class GpuShares:
    """The fraction of a GPU to reserve for a job: the measured peak for its model and sizes plus
    25%, or a quarter until that is measured. `trials_per_gpu` replaces the measurements."""

    def __init__(self, trials_per_gpu: int | None) -> None:
        self.lanes, self._fixed = trials_per_gpu or MOST_PER_GPU, trials_per_gpu is not None
        self._measured: dict[Hashable, dict[str, float]] = {}  # shares, by kind and dataset
        self._least: dict[Hashable, float] = {}  # by kind and dataset
        self._suspicion: Counter[str] = Counter()  # by trial

    def share(self, job: Job) -> float:
        """The job's fraction. A GPU takes jobs while their fractions add up to 1 at most."""
        measured = self._measured.get(kind_of(job), {})
        guess = max(measured.values(), default=_UNMEASURED)
        needed = 0 if self._fixed else measured.get(job.spec.data, guess)
        least = (
            1
            if self._suspicion[job.spec.id] > 1
            else self._least.get((kind_of(job), job.spec.data), 0)
        )
        return min(1, max(1 / self.lanes, needed, least))

    def ready_to_send(self, job: Job) -> Job:
        """Makes the first job of a kind pause after one epoch, to report its memory."""
        return job if self._fixed or kind_of(job) in self._measured else replace(job, seconds=0)

    def measured(self, job: Job, share: float) -> None:
        shares = self._measured.setdefault(kind_of(job), {})
        shares[job.spec.data] = max(shares.get(job.spec.data, 0), _HEADROOM * share)

    def give_more(self, job: Job, given: float) -> bool:
        """Doubles the fraction of the job's kind. Returns False if it had the whole GPU."""
        key = (kind_of(job), job.spec.data)
        self._least[key] = max(self._least.get(key, 0), 2 * given)
        return given < 1

    def suspect(self, job: Job, strongly: bool = False) -> None:
        """Notes that the job's worker was lost. Once is a spot node's ordinary end. After twice the
        job runs alone, so that if it is the cause it takes no others with it."""
        self._suspicion[job.spec.id] += 1 + strongly

    def clear(self, job: Job) -> None:
        del self._suspicion[job.spec.id]


def kind_of(job: Job) -> Hashable:
    """The settings that affect a job's memory, which seeds, rates and the like do not."""
    sizes = (item for item in job.spec.params.items() if not isinstance(item[1], float))
    return job.spec.model, frozenset(sizes), job.protocols
