"""The two kinds of long-lived Ray actor. They import PyTorch, which the driver does not."""

import gc
import os
import re
import threading
import traceback
from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import psutil
import ray
import torch
from ray.exceptions import RayError, RayTaskError

from tgsweep.data.dataset import Ragged
from tgsweep.data.shards import EvalSet, Shard
from tgsweep.errors import CaptureError, CaptureFailedError, UnusableGpuError, one_line
from tgsweep.evaluation.progress import ReplayProgress
from tgsweep.evaluation.steps import Stepper, eager_pass
from tgsweep.graph.tensors import to_arrays, to_device
from tgsweep.models.plugins.registry import entry_of, register
from tgsweep.store.folder import SweepFolder
from tgsweep.sweep.workers.evaluating import report_until_done
from tgsweep.sweep.workers.proxy import CpuOutcome
from tgsweep.sweep.workers.shares import kind_of
from tgsweep.training.capture import CapturedPasses
from tgsweep.trial.determinism import is_affordable, set_deterministic
from tgsweep.trial.device import SharedDevice, return_freed_memory
from tgsweep.trial.gpu import GPU, is_alive, start_gpu
from tgsweep.trial.limits import limited
from tgsweep.trial.run import run_job
from tgsweep.trial.spec import EvalSetKey, GpuUsage, Job, Outcome
from tgsweep.trial.usage import Meter, share_of_gpu

_CPU = torch.device("cpu")
# What CUDA and its libraries say, outside PyTorch's allocator.
_OUT_OF_MEMORY = re.compile("CUDA error: out of memory|STATUS_ALLOC_FAILED")
_NOT_DETERMINISTIC = (
    "use_deterministic_algorithms"  # in the error of an operator with no such kernel
)
_KEPT_ON_DEVICE = 16  # shards and evaluation sets, least recently used first out
_LARGE_MB = 1000  # of a job after which a CPU worker hands its freed memory back


class ShardServer:
    """Builds a dataset's index and negatives once. It returns them as arrays, so they sit in
    the object store, belong to the driver and outlive this actor."""

    def __init__(self, folder: Path) -> None:
        self._folder = SweepFolder(folder)

    def load(self, checksum: str) -> tuple[Shard, Ragged | None]:
        dataset = self._folder.dataset(checksum)
        return to_arrays(Shard.build(dataset)), dataset.given_negatives

    def eval_set(self, shard: Shard, given: Ragged | None, key: EvalSetKey) -> EvalSet:
        return to_arrays(EvalSet.build(to_device(shard, _CPU), *key, given))


class Worker:
    """Owns a GPU or a CPU slot. Concurrent calls of `run` share it."""

    def __init__(self, gpu: bool, threads: int) -> None:
        self._on_gpu, self._problem = gpu, None
        try:
            if gpu:
                start_gpu()
        except UnusableGpuError as error:
            self._problem = error  # raised here, it would reach the driver as the actor's death
        self._shared = SharedDevice(GPU if gpu else _CPU, threads)
        self._node = ray.util.get_node_ip_address()
        self._company: dict[object, int] = {}  # for each running job, the most that ran at once
        self._affordable: dict[Hashable, bool] = {}  # deterministic kernels, by kind and dataset
        self._lock = threading.Lock()
        self._fetch = lru_cache(maxsize=_KEPT_ON_DEVICE)(self._upload)

    def start(self) -> str | None:
        """Returns its node's id, or None if its GPU is of another make, such as a Mac's."""
        if self._problem and os.environ.get("CUDA_VISIBLE_DEVICES"):  # Ray sets it for NVIDIA's
            raise self._problem
        return None if self._problem else ray.get_runtime_context().get_node_id()

    def run(self, job: Job, inputs: list["ray.ObjectRef[Any]"]) -> Outcome:
        """Runs a job. `inputs` are its shard, then its evaluation sets."""
        ray.wait(inputs, num_returns=len(inputs))  # here, so that no running trial waits too
        if job.memory_limit_mb:
            return_freed_memory()
        usage, key = GpuUsage(), object()
        with self._lock:
            meter = Meter(self._shared.device, alone=not self._company)
            running = {**self._company, key: 0}
            self._company = {each: max(most, len(running)) for each, most in running.items()}
        given = (job, inputs, progress := ReplayProgress())
        work = self._gpu_work(*given, usage) if self._on_gpu else self._cpu_work(*given)
        outcome = report_until_done(job, progress, self._shared.submit(work))
        with self._lock:
            usage.trials_at_once = self._company.pop(key)
        extra = {"node": self._node, "gpu": usage if self._on_gpu else None}
        outcome.usage = meter.read().model_copy(update=extra)
        if self._on_gpu:
            return outcome
        now = psutil.Process().memory_info()  # outside Linux, neither the peak nor what is shared
        private_mb = (outcome.usage.peak_memory_mb or now.rss / 1e6) - getattr(
            now, "shared", 0
        ) / 1e6
        if private_mb > _LARGE_MB:
            return_freed_memory()
        return CpuOutcome(**vars(outcome), private_mb=private_mb)

    def _cpu_work(
        self, job: Job, inputs: list["ray.ObjectRef[Any]"], progress: ReplayProgress
    ) -> Stepper[Outcome]:
        try:
            work = run_job(job, *self._data(job, inputs), progress=progress)
            return (yield from limited(work, job.time_limit, job.memory_limit_mb))
        except (Exception, SystemExit) as error:  # noqa: BLE001 - a trial may fail in any way
            return failure(error)

    def _gpu_work(
        self,
        job: Job,
        inputs: list["ray.ObjectRef[Any]"],
        progress: ReplayProgress,
        usage: GpuUsage,
    ) -> Stepper[Outcome]:
        try:
            return (yield from self._on_the_gpu(job, inputs, progress, usage))
        except (Exception, SystemExit) as error:  # noqa: BLE001 - a trial may fail in any way
            outcome = failure(error)  # as text: the traceback would keep the trial's tensors alive
        if not is_alive():
            outcome.retry_reason, outcome.spoiled_worker = "device fault", True
        if not outcome.spoiled_worker:
            gc.collect()
            torch.cuda.empty_cache()
        return outcome

    def _on_the_gpu(
        self,
        job: Job,
        inputs: list["ray.ObjectRef[Any]"],
        progress: ReplayProgress,
        usage: GpuUsage,
    ) -> Stepper[Outcome]:
        torch.cuda.empty_cache()  # finished trials' pools, which no other stream could use
        shard, eval_sets = self._data(job, inputs)
        usage.deterministic = self._is_deterministic(job, shard)
        set_deterministic(usage.deterministic)
        passes, held = CapturedPasses(), share_of_gpu()  # the data, which other trials share
        work = run_job(job, shard, eval_sets, eager_pass if job.eager_because else passes, progress)
        outcome = yield from limited(work, job.time_limit, None)
        outcome.gpu_share, usage.captured_steps = share_of_gpu() - held, passes.replays
        if entry_of(job.spec.model).load().capturable:
            usage.eager_because = job.eager_because
        return outcome

    def _is_deterministic(self, job: Job, shard: Shard) -> bool:
        if job.deterministic != "auto":
            return job.deterministic
        if (key := (kind_of(replace(job, protocols=())), job.spec.data)) not in self._affordable:
            if job.code:
                register(job.code)
            make_pass = eager_pass if job.eager_because else CapturedPasses()
            self._affordable[key] = is_affordable(job.spec, shard, make_pass)
            torch.cuda.empty_cache()
        return self._affordable[key]

    def _data(
        self, job: Job, inputs: list["ray.ObjectRef[Any]"]
    ) -> tuple[Shard, dict[EvalSetKey, EvalSet]]:
        shard, *eval_sets = map(self._fetch, inputs)
        return shard, dict(zip(job.eval_sets, eval_sets, strict=True))

    def _upload(self, reference: "ray.ObjectRef[Any]") -> Any:
        return to_device(ray.get(reference), self._shared.device)


def failure(error: BaseException) -> Outcome:
    """The outcome of a job that raised this."""
    cause = str(error) if isinstance(error, CaptureError) else one_line(error)
    outcome = Outcome(error=f"{cause}\n{''.join(traceback.format_exception(error))}")
    # A shard actor's own exception would only be raised again, unless it is another's death.
    if isinstance(error.cause if isinstance(error, RayTaskError) else error, RayError):
        outcome.retry_reason = "data lost"
    elif isinstance(error, CaptureError):
        outcome.retry_reason = "not captured"
        outcome.spoiled_worker = isinstance(error, CaptureFailedError)
    elif isinstance(error, torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(cause):
        outcome.retry_reason = "out of memory"
    elif _NOT_DETERMINISTIC in str(error):
        outcome.retry_reason = "not deterministic"
    return outcome
