"""The driver's side of the shard actors."""

from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tgsweep.allocation import cpu_count
from tgsweep.sweep.config.schema import ATTEMPTS
from tgsweep.sweep.workers.proxy import Reference, ShardActor
from tgsweep.trial.spec import EvalSetKey, Job

_CPUS_PER_SERVER = 8


class _Loaded(NamedTuple):
    server: Any
    shard: Reference
    given: Reference
    eval_sets: dict[EvalSetKey, Reference]


class Shards:
    """Each dataset's index and evaluation sets, built once and then shared by reference."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._servers: list[Any] = []
        self._loaded: dict[str, _Loaded] = {}
        self._loads = 0

    def inputs(self, job: Job) -> list[Reference]:
        server, shard, given, eval_sets = self.load(job.spec.data)
        for key in job.eval_sets:
            if key not in eval_sets:
                eval_sets[key] = server.call.remote("eval_set", shard, given, key)
        return [shard, *(eval_sets[key] for key in job.eval_sets)]

    def load(self, checksum: str) -> _Loaded:
        if checksum not in self._loaded:
            server = self._next_server()
            shard, given = server.call.options(num_returns=2).remote("load", checksum)
            self._loaded[checksum] = _Loaded(server, shard, given, {})
        return self._loaded[checksum]

    def forget(self, checksum: str) -> None:
        """Drops a dataset, to free it or to have a lost one built afresh."""
        self._loaded.pop(checksum, None)

    def close(self) -> None:
        for server in self._servers:
            ray.kill(server)

    def _next_server(self) -> Any:
        if len(self._servers) * _CPUS_PER_SERVER < cpu_count():
            here = ray.get_runtime_context().get_node_id()  # where the sweep folder is
            options = ShardActor.options(
                num_cpus=0,
                max_restarts=-1,  # each call is tried a bounded number of times
                max_task_retries=ATTEMPTS - 1,
                scheduling_strategy=NodeAffinitySchedulingStrategy(here, soft=False),
            )
            self._servers.append(options.remote("ShardServer", self._folder))
        self._loads += 1
        return self._servers[self._loads % len(self._servers)]
