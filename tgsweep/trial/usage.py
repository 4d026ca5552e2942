"""Measures a job's time and memory."""

import platform
import re
from contextlib import suppress
from pathlib import Path
from time import perf_counter

import numpy as np
import torch

from tgsweep import __version__
from tgsweep.trial.spec import Usage


class Meter:
    """Measures from its creation. The peak memory belongs to the whole device, so only a job that
    starts `alone` resets it."""

    def __init__(self, device: torch.device, alone: bool) -> None:
        self._device, self._started = device, perf_counter()
        if alone and device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
        elif alone:
            with suppress(OSError):  # Linux only
                Path("/proc/self/clear_refs").write_text("5")

    def read(self) -> Usage:
        on_gpu = self._device.type == "cuda"
        return Usage(
            device=torch.cuda.get_device_name(self._device) if on_gpu else "cpu",
            seconds=perf_counter() - self._started,
            peak_memory_mb=(
                torch.cuda.max_memory_reserved(self._device) / 1e6 if on_gpu else peak_resident_mb()
            ),
            versions={
                "tgsweep": __version__,
                "python": platform.python_version(),
                "torch": str(torch.__version__),
                "numpy": np.__version__,
            },
        )


def share_of_gpu() -> float:
    """The fraction of GPU memory that the current stream, which is one trial's, has reserved."""
    stream = torch.cuda.current_stream()
    pools = torch.cuda.memory_snapshot()
    reserved = sum(pool["total_size"] for pool in pools if pool["stream"] == stream.cuda_stream)
    return reserved / torch.cuda.get_device_properties(stream.device).total_memory


def peak_resident_mb() -> float | None:
    with suppress(OSError):
        if peak := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text()):
            return int(peak[1]) * 1024 / 1e6
    return None
