"""Several trials sharing one device, stepped in turn from one thread."""

import ctypes
import platform
import queue
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import torch

from tgsweep.evaluation.steps import Work


class _Lane:
    """A piece of work with its own random state and, on a GPU, its own stream, so that its
    result does not depend on what runs beside it."""

    def __init__(self, work: Work[Any], future: Future[Any], device: torch.device) -> None:
        self._work, self._future = work, future
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._random = torch.Generator(device)
        self._waiting = False

    @property
    def done(self) -> bool:
        return self._future.done()

    def step(self) -> bool:
        """False if it is still waiting for the device."""
        try:
            if self._waiting and self._stream is not None and not self._stream.query():
                return False
            with self._active():
                self._waiting = next(self._work)
        except StopIteration as finished:
            self._future.set_result(finished.value)
        except Exception as error:  # noqa: BLE001 - whoever waits on the future gets it
            self._future.set_exception(error)
        return True

    @contextmanager
    def _active(self) -> Iterator[None]:
        if self._stream is None:
            torch.set_rng_state(self._random.get_state())
            yield
            self._random.set_state(torch.get_rng_state())
        else:
            # Shares the state instead of copying it: a captured graph keeps advancing this one.
            default = torch.cuda.default_generators[self._stream.device_index]
            default.graphsafe_set_state(self._random.graphsafe_get_state())
            with torch.cuda.stream(self._stream):
                yield


class SharedDevice:
    def __init__(self, device: torch.device, threads: int = 1) -> None:
        self.device = device
        keep_freed_memory()
        self._arrivals: queue.SimpleQueue[tuple[Work[Any], Future[Any]]] = queue.SimpleQueue()
        threading.Thread(target=self._serve, args=(threads,), daemon=True).start()

    def submit[Result](self, work: Work[Result]) -> Future[Result]:
        """Starts it at once, beside whatever is running."""
        future: Future[Result] = Future()
        self._arrivals.put((work, future))
        return future

    def _serve(self, threads: int) -> None:
        torch.set_num_threads(threads)
        lanes: list[_Lane] = []
        while True:
            while not lanes or not self._arrivals.empty():
                work, future = self._arrivals.get()
                try:
                    lanes.append(_Lane(work, future, self.device))
                except RuntimeError as error:  # the GPU is lost
                    future.set_exception(error)
            if not sum(lane.step() for lane in lanes):
                time.sleep(1e-4)
            lanes = [lane for lane in lanes if not lane.done]


@contextmanager
def seeded_apart(threads: int) -> Iterator[None]:
    """For running trials in the caller's process, whose random state and threads are kept."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(before)


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the system, and the next step faults its pages in
    again. That is a fifth to a third of a training step on the CPU."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_max = -1, -2, -4  # from malloc.h
        for option, value in ((trim_threshold, 2**29), (top_pad, 2**26), (mmap_max, 0)):
            ctypes.CDLL(None).mallopt(option, value)


def return_freed_memory() -> None:
    """So that what earlier trials left does not count against a limit."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
