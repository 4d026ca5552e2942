"""The driver runs the jobs that a sweep folder lacks, so launching and resuming are the same."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tgsweep.errors import ClusterError
from tgsweep.models.plugins.registry import entry_of
from tgsweep.store.folder import SweepFolder
from tgsweep.store.job_results import JobResults
from tgsweep.sweep.config.loading import stored_config
from tgsweep.sweep.config.schema import ATTEMPTS
from tgsweep.sweep.progress import Kind, Listener, OnTrial, Progress
from tgsweep.sweep.search.cell_search import CellSearch
from tgsweep.sweep.workers.job_queue import FIRST, Bundle, JobQueue
from tgsweep.trial.spec import Job, Outcome

if TYPE_CHECKING:
    from tgsweep.sweep.workers.shards import Shards

_SECONDS_BETWEEN_UPDATES, _SECONDS_BETWEEN_ESTIMATES = 0.1, 5
_LOSSES = {
    "worker died": "its worker died",
    "device fault": "its GPU had a fault",
    "data lost": "its data was lost",
}


class Driver:
    """Queues each cell's jobs, sends them to workers, and saves their outcomes in the folder."""

    def __init__(
        self,
        folder: SweepFolder,
        listener: Listener,
        on_trial: OnTrial,
        checkpoint_seconds: float = math.inf,
    ) -> None:
        """`checkpoint_seconds` caps the config's, for a run that is expected to be cut short."""
        self._checkpoint_seconds = checkpoint_seconds
        self._folder, self._listener, self._on_trial = folder, listener, on_trial
        manifest = folder.manifest()
        self._config = stored_config(folder)
        self._waiters: dict[Hashable, list[CellSearch]] = {}  # by job, as are the next two
        self._failed: set[Hashable] = set()  # in this run; not tried again until the next
        self._retries: Counter[Hashable] = Counter()
        self._eager: set[str] = set()  # the models that have been said to run eagerly
        self.stopping = threading.Event()  # once set, running jobs go on to their checkpoints only
        self._results = JobResults(folder)

        cells = [folder.cell(key) for key in manifest.cells]
        self._progress = Progress(
            trials=sum(cell.planned * len(cell.seeds) for cell in cells),
            tests=sum(len(cell.seeds) for cell in cells),
        )
        self._queue = JobQueue(cell.dataset.checksum for cell in cells)
        self._unfinished = Counter(cell.dataset.checksum for cell in cells)  # cells, by dataset
        self._searches = [
            CellSearch(cell, self._config, folder, self._results, self._progress) for cell in cells
        ]

    def run(self, connect: Callable[[], AbstractContextManager[None]], autoscaled: bool) -> None:
        for search in self._searches:
            self._advance(search)
        if self._queue:  # a finished sweep needs no cluster
            self._listener.update(self._progress)
            with connect():
                self._run_jobs(autoscaled)

    def _advance(self, search: CellSearch) -> None:
        """Queues the cell's next jobs whose results are not in the folder yet."""
        while not search.waiting:
            if (jobs := next(search.stages, None)) is None:
                self._unfinished[search.cell.dataset.checksum] -= 1
                return
            bundles: dict[Hashable, Bundle] = {}
            for job in jobs:
                key = _key(job)
                if key not in self._waiters and (key in self._failed or self._results.is_done(job)):
                    self._count(job)
                    continue
                if key not in self._waiters:
                    bundles.setdefault(_shared_work(job) or key, []).append(job)
                self._waiters.setdefault(key, []).append(search)
                search.waiting += 1
            # Models take turns, so that each one's speed is soon known.
            for place, bundle in enumerate(bundles.values()):
                self._queue.push(bundle, (not bundle[0].protocols, place))

    def _run_jobs(self, autoscaled: bool) -> None:
        from tgsweep.sweep.workers.router import WorkerPools
        from tgsweep.sweep.workers.shards import Shards  # Ray is imported once it has been set up

        resources, updated, estimated = self._config.resources, 0.0, 0.0

        def prepare(queued: Job) -> tuple[Job, list[Any]]:
            job = replace(
                self._results.ready_to_send(queued),
                code=entry_of(queued.spec.model).code,
                seconds=min(queued.seconds, self._checkpoint_seconds),
            )
            if resources.trial_seconds:
                left = resources.trial_seconds - self._results.seconds_spent(queued)
                job = replace(job, time_limit=max(1e-9, left))
            if resources.trial_memory_gb:
                job = replace(job, memory_limit_mb=1000 * resources.trial_memory_gb)
            if self._retries[_key(queued)] == ATTEMPTS - 1:  # in case capture is the cause
                job = replace(job, eager_because="its earlier attempts were lost")
            return job, shards.inputs(job)

        with (
            closing(Shards(self._folder.path)) as shards,
            closing(
                WorkerPools(resources, self._queue, self._listener.notice, autoscaled)
            ) as workers,
        ):
            shards.load(self._queue.next_for([])[0].spec.data)  # while the workers start
            while workers.busy:
                if not self.stopping.is_set():
                    workers.resize()
                    workers.hand_out(prepare)
                elif not workers.lanes:
                    raise ClusterError("time is up, and every running trial has a checkpoint")
                self._progress.lanes = workers.lanes
                for job, outcome in workers.collect(timeout=0.5):
                    self._receive(job, outcome, shards)
                if (now := time.monotonic()) - updated > _SECONDS_BETWEEN_UPDATES:
                    self._listener.update(self._progress)
                    updated = now
                if now - estimated > _SECONDS_BETWEEN_ESTIMATES:
                    self._progress.evaluations = [
                        (self._waiters[_key(job)][0].cell.model, reached)
                        for job, reached in workers.evaluations()
                    ]
                    self._folder.save_seconds_left(self._progress.seconds_left)
                    estimated = now
            self._progress.evaluations = []
            self._listener.update(self._progress)

    def _receive(self, job: Job, outcome: Outcome, shards: "Shards") -> None:
        key = _key(job)
        if outcome.retry_reason:
            if outcome.retry_reason == "data lost":
                shards.forget(job.spec.data)
            self._retries[key] += outcome.retry_reason != "displaced"
            if self._retries[key] < ATTEMPTS:
                self._queue.push([job], FIRST)
                return
            outcome.error = f"{_LOSSES[outcome.retry_reason]} {ATTEMPTS} times: {outcome.error}"
        gpu, label = outcome.usage and outcome.usage.gpu, self._waiters[key][0].cell.model
        if gpu and gpu.eager_because and label not in self._eager:
            self._eager.add(label)
            self._listener.notice(f"{label} runs eagerly, and so more slowly: {gpu.eager_because}.")
        record = self._results.save(job, outcome)
        del self._retries[key]  # progress has been made
        if outcome.error:
            self._failed.add(key)
        elif not (job.protocols or record.reaches(job.epochs)):
            self._queue.push([job], FIRST)  # it paused for a checkpoint
            return
        usage = record.evaluation_usage if job.protocols else record.training_usage
        if usage and not (outcome.error or job.epochs):
            self._progress.timed(_kind(job), usage.seconds)
        waiters = self._waiters.pop(key)
        if not job.protocols and (record.error or record.reaches(None)):
            self._on_trial(record, waiters[0].cell)
        for search in waiters:
            self._count(job)
            search.waiting -= 1
            self._advance(search)
        if not self._unfinished[job.spec.data]:
            shards.forget(job.spec.data)

    def _count(self, job: Job) -> None:
        progress, failed = self._progress, _key(job) in self._failed
        if job.epochs and not failed:  # only a rung on its way
            return
        progress.remaining[_kind(job)] -= 1
        progress.failed += failed
        if job.protocols:
            progress.tested += 1
            progress.done -= failed
        else:
            progress.done += not failed


def _key(job: Job) -> Hashable:
    return job.spec.id, job.protocols, job.epochs


def _shared_work(job: Job) -> Hashable:
    work = entry_of(job.spec.model).config.model_construct(None, **job.spec.params).shared_work
    return work and not job.protocols and (job.spec.seed, work)


def _kind(job: Job) -> Kind:
    return job.spec.data, job.spec.model, bool(job.protocols)
