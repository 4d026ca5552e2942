"""Workers of one kind: starts and releases them, hands out their jobs, and replaces the dead."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError

from tgsweep.errors import ClusterError, UnusableGpuError, one_line
from tgsweep.sweep.config.schema import ATTEMPTS, Resources
from tgsweep.sweep.workers.capacity import Capacity
from tgsweep.sweep.workers.fallbacks import Fallbacks
from tgsweep.sweep.workers.job_queue import JobQueue
from tgsweep.sweep.workers.proxy import CpuOutcome, Reference, WorkerActor
from tgsweep.sweep.workers.shares import GpuShares, NodeShares, Shares
from tgsweep.trial.spec import Job, Outcome

IDLE_SECONDS = 60.0  # after which a worker is released, so that its node can stop
GRACE_SECONDS = 60.0  # past a job's time limit, for a step that never ends
_HELD = 4  # datasets that a worker is taken to hold still
_QUICK_SECONDS = 0.1  # after such a job a CPU worker gets two, so as not to wait for the driver
_IDLE_MB = 250  # of a CPU worker that has only imported PyTorch

Prepare = Callable[[Job], tuple[Job, list[Reference]]]  # a job as it is sent, and its inputs
Ended = Iterator[tuple[Job, Outcome]]


class _Sent(NamedTuple):
    queued: Job  # as it was in the queue
    job: Job
    share: float  # of the worker
    memory: float  # reserved for it, in the unit of the pool's `Shares`
    inputs: list[Reference]


@dataclass(eq=False)
class _Worker:
    actor: Any
    starting: Reference | None
    node: str = ""  # its id, once the worker has started
    jobs: dict[Reference, _Sent] = field(default_factory=dict)
    datasets: list[str] = field(default_factory=list)  # the latest last
    heard: float = field(default_factory=time.monotonic)  # when it last took or finished a job
    quick: bool = False

    @property
    def load(self) -> float:
        return sum(sent.share for sent in self.jobs.values())


class Pool(ABC):
    """The workers that each take one `resource`, and the jobs that wait for them."""

    resource: str
    _shares: Shares

    def __init__(self, resources: Resources, queue: JobQueue) -> None:
        self._resources, self.queue = resources, queue
        self._workers: list[_Worker] = []
        self._failed_starts, self._lanes, self.usable = 0, 1, True

    @property
    def running(self) -> int:
        return sum(min(len(worker.jobs), self._lanes) for worker in self._workers)

    @property
    def jobs(self) -> list[Job]:
        """Those that workers hold."""
        return [sent.queued for worker in self._workers for sent in worker.jobs.values()]

    @property
    def starting(self) -> int:
        """The number of workers that wait for a node, or are starting on one."""
        return sum(worker.starting is not None for worker in self._workers)

    @property
    def stalled(self) -> bool:
        """Whether there are jobs, but no worker has started."""
        return bool(self.queue) and self.starting == len(self._workers)

    def resize(self, room: int) -> int:
        """Starts or releases workers, and returns how many have work. One that no node has room for
        waits, which tells an autoscaler what is needed."""
        queue, now = self.queue, time.monotonic()
        waiting = len(queue) * self._share(queue.next_for([])[0]) if queue else 0
        needed = math.ceil(waiting + sum(min(1, worker.load) for worker in self._workers) - 1e-9)
        wanted = min(needed, max(1, room), self._resources.workers or needed)
        while len(self._workers) < wanted:
            actor = self._new_actor()
            self._workers.append(_Worker(actor, actor.call.remote("start")))
        for worker in self._workers[::-1]:
            idle = not worker.jobs and now - worker.heard > IDLE_SECONDS
            if idle and len(self._workers) > wanted:
                self._remove(worker)
        return wanted

    def hand_out(self, prepare: Prepare) -> None:
        """Sends jobs to the least loaded workers first, from the datasets that they hold."""
        queue, open_ = (
            self.queue,
            [worker for worker in self._workers if not worker.starting],
        )
        while queue and open_:
            worker = min(
                open_, key=lambda each: (each.load, not any(map(queue.holds, each.datasets)))
            )
            others = [each.datasets for each in self._workers if each is not worker]
            bundle = queue.next_for(worker.datasets, others)
            ahead = worker.quick and len(queue) > 2 * len(self._workers)
            full = worker.load + self._share(bundle[0]) > 1 + ahead + 1e-9
            memory = max(map(self._shares.share, bundle))
            if full or not self._node_has_room(worker, memory):
                open_.remove(worker)
                continue
            queue.remove(bundle)
            for queued in bundle:
                job, inputs = prepare(queued)
                sent = _Sent(queued, self._ready_to_send(job), self._share(queued), memory, inputs)
                worker.jobs[worker.actor.call.remote("run", sent.job, inputs)] = sent
            data, worker.heard = bundle[0].spec.data, time.monotonic()
            worker.datasets = [*(each for each in worker.datasets if each != data), data][-_HELD:]

    def awaited(self) -> dict[Reference, _Worker]:
        return {
            reference: worker
            for worker in self._workers
            for reference in ([worker.starting] if worker.starting else worker.jobs)
        }

    def collect(self) -> Ended:
        """Yields the jobs that have ended or been lost, without waiting."""
        if owners := self.awaited():
            for reference in ray.wait(list(owners), num_returns=len(owners), timeout=0)[0]:
                if (worker := owners[reference]) in self._workers:
                    yield from self._hear(worker, reference)
        for worker in list(self._workers):
            yield from self._end_if_stuck(worker)

    def close(self) -> None:
        for worker in list(self._workers):
            self._remove(worker)

    @abstractmethod
    def _new_actor(self) -> Any: ...

    @abstractmethod
    def _share(self, job: Job) -> float:
        """The fraction of a worker that the job takes."""

    def _node_has_room(self, worker: _Worker, memory: float) -> bool:
        return True

    @abstractmethod
    def _ready_to_send(self, job: Job) -> Job: ...

    @abstractmethod
    def _ended(self, worker: _Worker, sent: _Sent, outcome: Outcome) -> Ended: ...

    def _hear(self, worker: _Worker, reference: Reference) -> Ended:
        try:
            answer: Any = ray.get(reference)
        except RayError as error:
            yield from self._died(worker, error)
            return
        worker.heard = time.monotonic()
        if not worker.starting:
            yield from self._ended(worker, worker.jobs.pop(reference), answer)
        elif answer:
            worker.starting, worker.node, self._failed_starts = None, answer, 0
        elif self.running:
            raise ClusterError("PyTorch can use only some of this cluster's GPUs")
        else:
            self.usable = False

    def _died(self, worker: _Worker, error: RayError) -> Ended:
        self._remove(worker)
        if isinstance(error, RayTaskError) and isinstance(error.cause, UnusableGpuError):
            raise error.cause from None
        self._failed_starts += worker.starting is not None
        if self._failed_starts >= ATTEMPTS * max(2, len(self._workers)):
            raise ClusterError(f"workers die as they start: {cause_of_death(error)}") from error
        for place, sent in enumerate(worker.jobs.values()):
            if place < self._lanes:
                self._shares.suspect(sent.queued)
                account = f"{cause_of_death(error)}\n{error}"
                yield sent.queued, Outcome(error=account, retry_reason="worker died")
            else:  # it was still waiting its turn
                yield sent.queued, Outcome(retry_reason="displaced")

    def _end_if_stuck(self, worker: _Worker) -> Ended:
        running = list(worker.jobs.values())
        timed = [sent for sent in running[: self._lanes] if sent.job.time_limit]
        inputs = list({reference for sent in timed for reference in sent.inputs})
        if inputs and ray.wait(inputs, num_returns=len(inputs), timeout=0, fetch_local=False)[1]:
            worker.heard = time.monotonic()  # its dataset is still being built
        limit = min((sent.job.time_limit or math.inf for sent in timed), default=math.inf)
        if time.monotonic() - worker.heard < limit + GRACE_SECONDS:
            return
        self._remove(worker)
        if len(running[: self._lanes]) == 1:
            cause = "TimeoutError: it ran past resources.trial_seconds, within a single step"
            yield running.pop(0).queued, Outcome(error=cause)
        for sent in running:  # on their own, the one that is stuck will show
            self._shares.suspect(sent.queued, strongly=True)
            yield sent.queued, Outcome(retry_reason="displaced")

    def _remove(self, worker: _Worker) -> None:
        ray.kill(worker.actor)
        self._workers.remove(worker)


class CpuPool(Pool):
    """CPU workers, which run one job at a time, and as many on a node as its memory holds."""

    resource = "CPU"

    def __init__(self, resources: Resources, queue: JobQueue, capacity: Capacity) -> None:
        super().__init__(resources, queue)
        self._shares, self._capacity = NodeShares(resources.trial_memory_gb), capacity
        self._short_of_memory = False  # only then is a job paused to be measured

    def room(self) -> int:
        """How many workers the cluster holds, if all jobs are as large as the next."""
        memory = self._shares.share(self.queue.next_for([])[0]) if self.queue else _IDLE_MB
        room = self._capacity.workers(False, self._resources.threads, memory)
        self._short_of_memory |= room < self._capacity.workers(False, self._resources.threads)
        return room

    def _new_actor(self) -> Any:
        threads = self._resources.threads
        return WorkerActor.options(num_cpus=threads).remote("Worker", False, threads)

    def _share(self, job: Job) -> float:
        return 1

    def _node_has_room(self, worker: _Worker, memory: float) -> bool:
        """A job always fits on a node where nothing else runs."""
        beside = [each for each in self._workers if each.node == worker.node and each is not worker]
        held = sum(
            max((sent.memory for sent in each.jobs.values()), default=_IDLE_MB) for each in beside
        )
        alone = not any(each.jobs for each in beside)
        return alone or held + memory <= self._capacity.memory_mb(worker.node)

    def _ready_to_send(self, job: Job) -> Job:
        return self._shares.ready_to_send(job) if self._short_of_memory else job

    def _ended(self, worker: _Worker, sent: _Sent, outcome: Outcome) -> Ended:
        worker.quick = outcome.usage is not None and outcome.usage.seconds < _QUICK_SECONDS
        if outcome.retry_reason != "data lost":  # the others are the job's own failure here
            outcome.retry_reason = None
            self._shares.clear(sent.queued)
        if isinstance(outcome, CpuOutcome) and not outcome.error:
            self._shares.measured(sent.queued, outcome.private_mb)
        yield sent.queued, outcome


class GpuPool(Pool):
    """GPU workers, each of which runs as many jobs at once as fit."""

    resource = "GPU"
    _shares: GpuShares

    def __init__(
        self, resources: Resources, queue: JobQueue, notify: Callable[[str], None]
    ) -> None:
        super().__init__(resources, queue)
        self._shares, self._notify = GpuShares(resources.trials_per_gpu), cache(notify)  # once
        self._fallbacks, self._lanes = Fallbacks(resources), self._shares.lanes

    def _new_actor(self) -> Any:
        # It asks for no CPU, or CPU workers could fill a node and leave its GPU unused.
        options = WorkerActor.options(num_cpus=0, num_gpus=1, max_concurrency=self._lanes)
        return options.remote("Worker", True, self._resources.threads)

    def _share(self, job: Job) -> float:
        return self._shares.share(job)

    def _ready_to_send(self, job: Job) -> Job:
        return self._fallbacks.applied_to(self._shares.ready_to_send(job))

    def _ended(self, worker: _Worker, sent: _Sent, outcome: Outcome) -> Ended:
        queued, faulted = sent.queued, outcome.retry_reason == "device fault"
        if outcome.gpu_share is not None:
            self._shares.measured(queued, outcome.gpu_share)
        if not outcome.retry_reason:
            self._shares.clear(queued)
        elif faulted:
            # CUDA reports a fault to whichever job asks next, so only a lone one is known guilty.
            self._notify("A GPU had a fault, so its worker is replaced and its trials run again.")
            for each in (sent, *worker.jobs.values()):
                self._shares.suspect(each.queued, strongly=True)
            if worker.jobs:
                outcome.retry_reason = "displaced"
            elif sent.share >= 1:  # its other seeds would take their company down in turn
                self._shares.give_more(queued, sent.share)
        elif outcome.retry_reason == "out of memory" and self._shares.give_more(queued, sent.share):
            outcome.retry_reason = "displaced"
        elif outcome.retry_reason != "data lost":
            outcome.retry_reason = "displaced" if self._fallbacks.add(sent.job, outcome) else None
        if outcome.spoiled_worker:
            self._remove(worker)
            for other in worker.jobs.values():
                yield other.queued, Outcome(retry_reason="displaced")
        yield queued, outcome


def cause_of_death(error: RayError) -> str:
    """One line on why a worker died. Ray's own account always guesses at memory."""
    if isinstance(error, RayTaskError):
        return one_line(error.cause)
    if isinstance(error, OutOfMemoryError):
        return "its node ran out of memory"
    if getattr(error, "preempted", False):
        return "its node was preempted"
    if getattr(error, "actor_init_failed", False):
        return str(error).strip().splitlines()[-1]  # of the traceback
    return "its process ended without an exception, as after a signal or the loss of its node"
