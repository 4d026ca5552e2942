"""Routes each job to the GPU workers or to the CPU workers."""

import time
from collections.abc import Callable, Iterator

import ray

from tgsweep.errors import InputError
from tgsweep.evaluation.progress import Reached
from tgsweep.models.plugins.registry import entry_of
from tgsweep.sweep.config.schema import Resources
from tgsweep.sweep.workers.autoscaler import AutoscalerStatus, autoscaler_status
from tgsweep.sweep.workers.capacity import Capacity
from tgsweep.sweep.workers.evaluating import reports
from tgsweep.sweep.workers.job_queue import JobQueue
from tgsweep.sweep.workers.pool import CpuPool, GpuPool, Prepare
from tgsweep.sweep.workers.waiting import Waiting
from tgsweep.trial.spec import Job, Outcome

_SECONDS_BETWEEN_LOOKS = 2.0  # at the cluster's nodes


class WorkerPools:
    """A worker for each GPU that the cluster has or can add, and for each CPU slot that is left. A
    model's jobs always go to the same kind, so that its results do not depend on timing."""

    def __init__(
        self,
        resources: Resources,
        queue: JobQueue,
        notify: Callable[[str], None],
        autoscaled: bool = False,
    ) -> None:
        self._resources, self._queue, self._notify = resources, queue, notify
        self._waiting = Waiting(notify) if autoscaled else None
        self._capacity, self._looked = Capacity(autoscaled), time.monotonic()
        self.cpus = CpuPool(resources, queue.empty_copy(), self._capacity)
        self.gpus = GpuPool(resources, queue.empty_copy(), notify)
        self._pools = (self.gpus, self.cpus)
        self._gpus_allowed = resources.device != "cpu"
        # Whether GPU workers are asked for without knowing that the cluster can add any.
        self._guessing = resources.device == "auto" and self._capacity.unknown
        self._use_gpus = resources.device == "gpu" or self._guessing or self._has_gpus()
        most = self._capacity.most("CPU")
        if 0 < most < resources.threads and not self._capacity.unknown:
            raise InputError(f"resources.threads: no node has more than {most:g} CPUs")
        if resources.device == "gpu" and not (autoscaled or self._has_gpus()):
            raise InputError("resources.device is gpu, but Ray finds no GPU on this machine")

    @property
    def lanes(self) -> int:
        """The number of jobs that are running."""
        return sum(pool.running for pool in self._pools)

    @property
    def busy(self) -> bool:
        return bool(self._queue) or any(pool.queue or pool.running for pool in self._pools)

    def evaluations(self) -> list[tuple[Job, Reached]]:
        """The jobs that are in a long evaluation, with what each has reached."""
        return reports([job for pool in self._pools for job in pool.jobs])

    def resize(self) -> None:
        if time.monotonic() - self._looked > _SECONDS_BETWEEN_LOOKS:
            self._look()
        if self._use_gpus and not self.gpus.usable:
            if self._resources.device == "gpu":
                raise InputError("resources.device is gpu, but PyTorch can only use NVIDIA's")
            self._gpus_allowed = False
            self._use_cpus("Ray sees a GPU that is not NVIDIA's")
        self._route(self._queue)
        threads = self._resources.threads
        driving = self.gpus.resize(self._capacity.workers(True, threads))  # each keeps a slot busy
        self.cpus.resize(min(self._capacity.workers(False, threads) - driving, self.cpus.room()))

    def hand_out(self, prepare: Prepare) -> None:
        for pool in self._pools:
            pool.hand_out(prepare)

    def collect(self, timeout: float) -> Iterator[tuple[Job, Outcome]]:
        """Waits for up to `timeout` seconds, and yields the jobs that have ended or been lost."""
        ray.wait([each for pool in self._pools for each in pool.awaited()], timeout=timeout)
        for pool in self._pools:
            yield from pool.collect()

    def close(self) -> None:
        for pool in self._pools:
            pool.close()

    def _look(self) -> None:
        """Acts on the nodes that have joined, and on what the autoscaler says of the others."""
        self._capacity.refresh()
        self._looked = time.monotonic()
        self._guessing &= not self._has_gpus()
        if not self._use_gpus and self._has_gpus():
            self._notify("A node with a GPU has joined; using GPUs from now on.")
            self._use_gpus = True
            self._route(self.cpus.queue)
        if self._waiting:
            asking = any(pool.starting for pool in self._pools)
            status = autoscaler_status() if asking else AutoscalerStatus()
            # A report may be one round old, and so about an earlier sweep's requests.
            refused = status.infeasible["GPU"] >= self.gpus.starting > 0
            if self._guessing and refused and self._waiting.is_long(self.gpus):
                self._use_cpus("The autoscaler may add no node with a GPU")
            self._waiting.report(self._pools, status)

    def _use_cpus(self, because: str) -> None:
        self._notify(f"{because}; using CPUs.")
        self._use_gpus = self._guessing = False
        self.gpus.close()
        self._route(self.gpus.queue)

    def _has_gpus(self) -> bool:
        return self._gpus_allowed and self._capacity.most("GPU") > 0

    def _route(self, queue: JobQueue) -> None:
        for bundle, priority in queue.take_all():
            config = entry_of(bundle[0].spec.model).config
            on_gpu = self._use_gpus and self._resources.wants_gpu(config)
            (self.gpus if on_gpu else self.cpus).queue.push(bundle, priority)
