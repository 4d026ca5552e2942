"""Starting an actor without importing its module, and with it PyTorch, in the driver."""

import gc
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import ray

from tgsweep.trial.spec import Outcome

Reference = Any  # a ray.ObjectRef


@dataclass
class CpuOutcome(Outcome):
    """An outcome with its worker's peak memory, less the datasets and libraries that are shared."""

    private_mb: float = 0


class TgsweepActor:
    """Stands for a class in `actors`, which only the actor's own process then imports."""

    def __init__(self, name: str, *arguments: Any) -> None:
        gc.disable()  # modules are never garbage, and searching them is a fifth of the import
        kind = resolve_name(f"tgsweep.sweep.workers.actors:{name}")
        gc.freeze()
        gc.enable()
        self._target = kind(*arguments)

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._target, method)(*arguments)


# Named apart, for `ps` and the dashboard.
ShardActor: Any = ray.remote(type("TgsweepShards", (TgsweepActor,), {}))
WorkerActor: Any = ray.remote(type("TgsweepWorker", (TgsweepActor,), {}))
