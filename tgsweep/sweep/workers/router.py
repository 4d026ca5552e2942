"""Routes each job to the GPU workers or to the CPU workers."""

import time
from collections.abc import Callable, Iterator

import ray

from tgsweep.errors import InputError
from tgsweep.models.plugins.registry import entry_of
from tgsweep.sweep.config.schema import Resources
from tgsweep.sweep.workers.capacity import Capacity
from tgsweep.sweep.workers.job_queue import JobQueue
from tgsweep.sweep.workers.pool import GpuPool, Pool, Prepare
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
        self._capacity, self._looked = Capacity(autoscaled), time.monotonic()
        self.cpus = Pool(resources, queue.empty_copy())
        self.gpus = GpuPool(resources, queue.empty_copy(), notify)
        self._pools = (self.gpus, self.cpus)
        self._gpus_allowed = resources.device != "cpu"
        self._use_gpus = resources.device == "gpu" or self._has_gpus()
        if 0 < (most := self._capacity.most("CPU")) < resources.threads:
            raise InputError(f"resources.threads: no node has more than {most:g} CPUs")
        if resources.device == "gpu" and not (autoscaled or self._has_gpus()):
            raise InputError("resources.device is gpu, but Ray finds no GPU on this machine")
        if not self._capacity.workers(self._use_gpus, resources.threads):
            notify("No node has room for a worker yet; waiting for one to join.")

    @property
    def lanes(self) -> int:
        """The number of jobs that are running."""
        return sum(pool.running for pool in self._pools)

    @property
    def busy(self) -> bool:
        return bool(self._queue) or any(pool.queue or pool.running for pool in self._pools)

    def resize(self) -> None:
        if time.monotonic() - self._looked > _SECONDS_BETWEEN_LOOKS:
            self._capacity.refresh()
            self._looked = time.monotonic()
            if not self._use_gpus and self._has_gpus():
                self._notify("A node with a GPU has joined; using GPUs from now on.")
                self._use_gpus = True
                self._route(self.cpus.queue)
        if self._use_gpus and not self.gpus.usable:
            if self._resources.device == "gpu":
                raise InputError("resources.device is gpu, but PyTorch can only use NVIDIA's")
            self._notify("Ray sees a GPU that is not NVIDIA's; using CPUs.")
            self._use_gpus = self._gpus_allowed = False
            self.gpus.close()
            self._route(self.gpus.queue)
        self._route(self._queue)
        threads = self._resources.threads
        driving = self.gpus.resize(self._capacity.workers(True, threads))  # each keeps a slot busy
        self.cpus.resize(self._capacity.workers(False, threads) - driving)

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

    def _has_gpus(self) -> bool:
        return self._gpus_allowed and self._capacity.most("GPU") > 0

    def _route(self, queue: JobQueue) -> None:
        for bundle, priority in queue.take_all():
            config = entry_of(bundle[0].spec.model).config
            on_gpu = self._use_gpus and self._resources.wants_gpu(config)
            (self.gpus if on_gpu else self.cpus).queue.push(bundle, priority)
