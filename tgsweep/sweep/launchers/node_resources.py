"""The resources that a Ray node started by tgsweep offers."""

from typing import NamedTuple

import psutil

from tgsweep.allocation import cpu_count, memory_limit

# Ray's own share and bounds. The store takes memory only as it fills, so this share is also the
# room for the driver and Ray's processes.
_STORE_SHARE, _SMALLEST_STORE, _LARGEST_STORE = 0.3, 80_000_000, 200_000_000_000


class NodeResources(NamedTuple):
    """This process's allocation, in Ray's terms. Ray itself follows `CUDA_VISIBLE_DEVICES`."""

    cpus: int
    memory: int | None = None  # bytes for workers; None leaves it to Ray
    object_store: int | None = None


def allocated() -> NodeResources:
    if (limit := memory_limit()) >= psutil.virtual_memory().available:
        return NodeResources(cpu_count())
    store = min(_STORE_SHARE * limit, _LARGEST_STORE, 0.95 * psutil.disk_usage("/dev/shm").free)
    store = max(store, _SMALLEST_STORE)
    return NodeResources(cpu_count(), int((1 - _STORE_SHARE) * limit), int(store))
