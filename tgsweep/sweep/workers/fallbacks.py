"""Turns off capture or deterministic kernels for the jobs where they have failed."""

from collections.abc import Hashable
from dataclasses import replace

from tgsweep.sweep.config.schema import Resources
from tgsweep.sweep.workers.shares import kind_of
from tgsweep.trial.spec import Job, Outcome


class Fallbacks:
    """Remembers each failure by the job's kind and dataset."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._eager: dict[Hashable, str] = {}  # the reason, by kind and dataset
        self._not_deterministic: set[Hashable] = set()

    def applied_to(self, job: Job) -> Job:
        reason = job.eager_because or self._eager.get(_key(job))
        wanted = _key(job) not in self._not_deterministic and self._resources.deterministic
        return replace(job, eager_because=reason, deterministic=wanted)

    def add(self, job: Job, outcome: Outcome) -> bool:
        """Notes a failure, and returns whether the job is worth sending again."""
        if outcome.retry_reason == "not deterministic":
            if optional := self._resources.deterministic == "auto":
                self._not_deterministic.add(_key(job))
            return optional and bool(job.deterministic)
        short = outcome.retry_reason == "out of memory"  # eager steps have no padding
        self._eager[_key(job)] = "its captured steps ran out of memory" if short else outcome.cause
        return not job.eager_because


def _key(job: Job) -> Hashable:
    return kind_of(job), job.spec.data
