"""Runs a large sweep's reduction and plotting on several of the cores that this process may use."""

from collections.abc import Callable, Sequence

from tgsweep.allocation import cpu_count

_MOST_PROCESSES = 8
_MIN_SECONDS = 4.0  # of work; starting a process takes over a second


def run_parallel[Result](calls: Sequence[Callable[[], Result]], seconds: float) -> list[Result]:
    """Returns the calls' results in order. `seconds` estimates their total serial time."""
    if seconds < _MIN_SECONDS or len(calls) < 2:
        return [call() for call in calls]
    from joblib import Parallel

    processes = Parallel(min(cpu_count(), _MOST_PROCESSES), max_nbytes=None, idle_worker_timeout=10)
    return processes((call, (), {}) for call in calls)
