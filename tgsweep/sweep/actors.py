"""The two kinds of long-lived Ray actor. They import PyTorch; the driver, which only names them,
does not."""

import threading
import traceback
from functools import lru_cache
from pathlib import Path
from typing import Any

import ray
import torch

from tgsweep.data.dataset import Ragged
from tgsweep.data.shards import Shard, Task
from tgsweep.evaluation.steps import Work
from tgsweep.graph.tensors import to_arrays, to_device
from tgsweep.store.folder import SweepFolder
from tgsweep.trial.device import SharedDevice
from tgsweep.trial.run import run_job
from tgsweep.trial.spec import Job, Outcome, TaskKey
from tgsweep.trial.usage import Meter

_CPU = torch.device("cpu")
_KEPT_ON_DEVICE = 16  # shards and tasks, least recently used first out


class ShardServer:
    """Builds a dataset's index and negatives once. It returns them as arrays, so they sit in
    the object store, belong to the driver and outlive this actor."""

    def __init__(self, folder: Path) -> None:
        self._folder = SweepFolder(folder)

    def load(self, checksum: str) -> tuple[Shard, Ragged | None]:
        dataset = self._folder.dataset(checksum)
        return to_arrays(Shard.build(dataset)), dataset.given_negatives

    def task(self, shard: Shard, given: Ragged | None, key: TaskKey) -> Task:
        return to_arrays(Task.build(to_device(shard, _CPU), *key, given))


class Worker:
    """Owns a GPU or a CPU slot. Concurrent calls of `run` share it."""

    def __init__(self, gpu: bool, threads: int) -> None:
        cuda = gpu and torch.cuda.is_available()  # Ray has left only its own GPU visible
        self._shared = SharedDevice(torch.device("cuda", 0) if cuda else _CPU, threads)
        self._running = 0
        self._lock = threading.Lock()
        self._fetch = lru_cache(maxsize=_KEPT_ON_DEVICE)(self._upload)

    def device(self) -> str:
        return self._shared.device.type

    def run(self, job: Job, inputs: list["ray.ObjectRef[Any]"]) -> Outcome:
        """`inputs` are the job's shard, then its tasks."""
        ray.wait(inputs, num_returns=len(inputs))  # here, so that no running trial waits too
        with self._lock:
            self._running += 1
            meter = Meter(self._shared.device, alone=self._running == 1)
        try:
            outcome = self._shared.submit(self._work(job, inputs)).result()
        except Exception as error:  # noqa: BLE001 - a trial may fail in any way; the sweep goes on
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            outcome = Outcome(error=f"{cause[:300]}\n{traceback.format_exc()}")
        with self._lock:
            self._running -= 1
        outcome.usage = meter.read()
        return outcome

    def _work(self, job: Job, inputs: list["ray.ObjectRef[Any]"]) -> Work[Outcome]:
        shard, *tasks = map(self._fetch, inputs)
        return (yield from run_job(job, shard, dict(zip(job.tasks, tasks, strict=True))))

    def _upload(self, reference: "ray.ObjectRef[Any]") -> Any:
        return to_device(ray.get(reference), self._shared.device)
