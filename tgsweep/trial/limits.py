"""Stopping a trial that passes its time or memory limit, between two of its steps."""

from time import perf_counter

from tgsweep.evaluation.steps import Stepper
from tgsweep.trial.usage import peak_resident_mb

_SECONDS_BETWEEN_LOOKS = 0.05  # at the memory, which means reading a file


def limited[Result](
    work: Stepper[Result], seconds: float | None, memory_mb: float | None
) -> Stepper[Result]:
    """Wraps a stepper in limits. The error is raised inside it, so the traceback shows where."""
    started = looked = perf_counter()

    def excess(last: bool = False) -> Exception | None:
        nonlocal looked
        if seconds is not None and perf_counter() - started > seconds:
            return TimeoutError("it ran past resources.trial_seconds")
        if memory_mb is not None and (last or perf_counter() - looked > _SECONDS_BETWEEN_LOOKS):
            looked = perf_counter()
            if (peak_resident_mb() or 0) > memory_mb:
                return MemoryError("its worker grew past resources.trial_memory_gb")
        return None

    try:
        waiting = next(work)
        while True:
            yield waiting
            waiting = work.throw(error) if (error := excess()) else next(work)
    except StopIteration as done:
        if error := excess(last=True):
            raise error from None
        return done.value
