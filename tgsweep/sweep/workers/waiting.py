"""Tells the user what a sweep is waiting for."""

import time
from collections.abc import Callable, Iterable

from tgsweep.sweep.workers.autoscaler import AutoscalerStatus
from tgsweep.sweep.workers.pool import Pool

PATIENCE_SECONDS = 15.0  # three rounds of the autoscaler, and longer than a worker takes to start
_NO_NODE = "One is starting, or the cluster has no room for one; see `ray status`."


class Waiting:
    """Reports a pool that has had no worker for a while, and one that is refused further nodes."""

    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self._since: dict[Pool, float] = {}  # for those with workers that have yet to start
        self._said: dict[Pool, set[str]] = {}  # in the present wait, each up to its colon

    def is_long(self, pool: Pool) -> bool:
        return pool in self._since and time.monotonic() - self._since[pool] >= PATIENCE_SECONDS

    def report(self, pools: Iterable[Pool], status: AutoscalerStatus) -> None:
        for pool in pools:
            if not pool.starting:
                self._since.pop(pool, None)
                self._said.pop(pool, None)
                continue
            if self.is_long(pool) and (pool.stalled or (pool.queue and status.failed)):
                what = (
                    f"a {pool.resource} worker" if pool.stalled else f"more {pool.resource} workers"
                )
                message = f"Waiting for {what}. {status.explanation(pool.resource) or _NO_NODE}"
                said, subject = self._said.setdefault(pool, set()), message.partition(": ")[0]
                if subject not in said:
                    said.add(subject)
                    self._notify(message)
            self._since.setdefault(pool, time.monotonic())
