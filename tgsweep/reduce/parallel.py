"""Spreading a large sweep's reduction and drawing over this machine's cores."""

from collections.abc import Callable, Sequence

_MOST_PROCESSES = 8
_WORTH_IT = 4.0  # seconds of work; a process takes over one to start


def run_parallel[Result](calls: Sequence[Callable[[], Result]], seconds: float) -> list[Result]:
    """Their results, in order. `seconds` is a guess at the time that they would take in turn."""
    if seconds < _WORTH_IT or len(calls) < 2:
        return [call() for call in calls]
    from joblib import Parallel, cpu_count

    processes = Parallel(min(cpu_count(), _MOST_PROCESSES), max_nbytes=None, idle_worker_timeout=10)
    return processes((call, (), {}) for call in calls)
