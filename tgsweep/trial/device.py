"""Several trials sharing one device, stepped in turn from one thread."""

import ctypes
import os
import platform
import queue
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from itertools import chain
from typing import Any

import torch

from tgsweep.evaluation.steps import Stepper

_TURN_SECONDS = 1e-3  # at least, since changing lanes costs about as much as launching a graph
_STREAMS = 32  # that PyTorch hands out in rotation


class _Lane:
    """A running job, with its own random state and, on a GPU, its own stream, so that its result
    does not depend on what runs beside it."""

    def __init__(
        self,
        work: Stepper[Any],
        future: Future[Any],
        stream: torch.cuda.Stream | None,
    ) -> None:
        self._work, self.future, self.stream = work, future, stream
        self._determinism = 0  # PyTorch keeps one setting for the whole process
        self._random = torch.Generator()
        self._gpu_random = None if stream is None else torch.Generator(stream.device)
        self._waiting = False
        self.seconds = 0.0  # of the thread's time

    def is_ready(self) -> bool:
        """False while it waits for the GPU."""
        try:
            return not self._waiting or self.stream is None or self.stream.query()
        except RuntimeError:  # the GPU is lost, and the work is about to find that out
            return True

    def take_turn(self) -> None:
        started = time.perf_counter()
        try:
            with self._active():
                self._waiting = next(self._work)
                while not self._waiting and time.perf_counter() - started < _TURN_SECONDS:
                    self._waiting = next(self._work)
        except StopIteration as finished:
            self.future.set_result(finished.value)
        except BaseException as error:  # noqa: BLE001 - whoever waits on the future gets it
            self.future.set_exception(error)
        self.seconds += time.perf_counter() - started

    @contextmanager
    def _active(self) -> Iterator[None]:
        torch.set_rng_state(self._random.get_state())
        if self.stream is not None and self._gpu_random is not None:
            torch.set_deterministic_debug_mode(self._determinism)
            # Shares the state instead of copying it: a captured graph keeps advancing this one.
            default = torch.cuda.default_generators[self.stream.device_index]
            default.graphsafe_set_state(self._gpu_random.graphsafe_get_state())
        with nullcontext() if self.stream is None else torch.cuda.stream(self.stream):
            yield
        self._random.set_state(torch.get_rng_state())
        self._determinism = torch.get_deterministic_debug_mode()


class SharedDevice:
    """Runs several steppers on one device. Each turn goes to the lane that has had the least time,
    so that a trial with slow, eager steps cannot hold up the captured ones."""

    def __init__(self, device: torch.device, threads: int = 1) -> None:
        self.device = device
        keep_freed_memory()
        self._arrivals: queue.SimpleQueue[tuple[Stepper[Any], Future[Any]]] = queue.SimpleQueue()
        self._lanes: list[_Lane] = []
        self._streams: list[torch.cuda.Stream] = []
        threading.Thread(target=self._serve, args=(threads,), daemon=True).start()

    def submit[Result](self, work: Stepper[Result]) -> Future[Result]:
        """Starts the work at once, beside whatever is running."""
        future: Future[Result] = Future()
        self._arrivals.put((work, future))
        return future

    def _serve(self, threads: int) -> None:
        torch.set_num_threads(threads)
        while True:
            while not self._lanes or not self._arrivals.empty():
                self._admit(*self._arrivals.get())
            self._give_turn()

    def _admit(self, work: Stepper[Any], future: Future[Any]) -> None:
        try:
            lane = _Lane(work, future, self._free_stream())
        except RuntimeError as error:  # the GPU is lost
            future.set_exception(error)
            return
        lane.seconds = min((each.seconds for each in self._lanes), default=0.0)
        self._lanes.append(lane)

    def _give_turn(self) -> None:
        ready = [lane for lane in self._lanes if lane.is_ready()]
        if not ready:
            time.sleep(1e-4)
            return
        chosen = min(ready, key=lambda lane: lane.seconds)
        for lane in self._lanes:  # time spent waiting is not saved up
            lane.seconds = max(lane.seconds, chosen.seconds)
        chosen.take_turn()
        if chosen.future.done():
            self._lanes.remove(chosen)

    def _free_stream(self) -> torch.cuda.Stream | None:
        """One that no lane has. Used ones come first, since cuBLAS keeps a workspace for each."""
        if self.device.type != "cuda":
            return None
        taken = {lane.stream.cuda_stream for lane in self._lanes if lane.stream is not None}
        new = (torch.cuda.Stream(self.device) for _ in range(_STREAMS))
        for stream in chain(self._streams, new):
            if stream.cuda_stream not in taken:
                if stream not in self._streams:
                    self._streams.append(stream)
                return stream
        raise RuntimeError(f"a GPU runs at most {_STREAMS} trials at once")


@contextmanager
def seeded_apart(threads: int) -> Iterator[None]:
    """A context for trials in the caller's process, which keeps its random state and threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(before)


def keep_freed_memory() -> None:
    """Stops glibc from handing each large tensor back to the system. Faulting those pages in again
    is a fifth to a third of a training step on the CPU."""
    # oneDNN keeps a kernel for each shape of GELU, by default 1,024 of them. Each pins the heap
    # around it, which then grows by gigabytes in an epoch.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "16")
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_max = -1, -2, -4  # from malloc.h
        for option, value in ((trim_threshold, 2**29), (top_pad, 2**26), (mmap_max, 0)):
            ctypes.CDLL(None).mallopt(option, value)


def return_freed_memory() -> None:
    """Hands freed memory back, so that what earlier trials left does not count against a limit."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
