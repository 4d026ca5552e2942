"""The CPUs and memory that this process has been given, which may be less than the machine has.

Ray and joblib read only the root cgroup, which is a container's but not a SLURM job's.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def cpu_count() -> int:
    """The least of what the affinity mask, the cgroups' quotas and SLURM allow."""
    from joblib import cpu_count as in_affinity_mask

    counts = [in_affinity_mask(), float(os.environ.get("SLURM_CPUS_ON_NODE", math.inf))]
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        counts += [quota / period for quota, period in _limits("cpu", files)]
    return max(1, int(min(counts)))


def memory_limit() -> float:
    """The least bytes that the cgroups and SLURM allow, which is infinite if none sets a limit."""
    per_node, per_cpu, cpus = (
        int(os.environ.get(f"SLURM_{name}", 0))
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    limits = [2**20 * (per_node or per_cpu * cpus) or math.inf]  # --mem=0 is the whole node
    for file in ("memory.max", "memory.high", "memory.limit_in_bytes"):
        limits += [limit for (limit,) in _limits("memory", [file])]
    return min(limits)


def _limits(controller: str, files: list[str]) -> Iterator[list[int]]:
    """The numbers in these files, for each cgroup that holds this process and sets a limit."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):  # version 2 names none
            continue
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            folder = _CGROUP_ROOT / controllers / group
            with suppress(OSError, ValueError):  # no limit is "max" in version 2, and -1 in 1
                words = " ".join((folder / file).read_text() for file in files).split()
                if min(numbers := list(map(int, words))) > 0:
                    yield numbers
