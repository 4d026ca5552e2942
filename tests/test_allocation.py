"""The CPUs and memory that a process may use, and a sweep that keeps within them."""

import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import ENVIRONMENT
from tgsweep import allocation
from tgsweep.sweep.launchers.node_resources import allocated


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    """It has 64 cores, and its cgroups are in the working directory."""
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    monkeypatch.setattr(allocation, "_OWN_CGROUPS", Path("own"))
    monkeypatch.setattr(allocation, "_CGROUP_ROOT", Path())
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)


VERSION_2 = {
    "own": "0::/slurm/job/step\n",
    "slurm/cpu.max": "1600000 100000",
    "slurm/job/cpu.max": "350000 100000",
    "slurm/job/memory.max": "1000000000",
    "slurm/job/step/cpu.max": "max 100000",
    "slurm/job/step/memory.max": "max",
    "slurm/other/memory.max": "1",
}
VERSION_1 = {
    "own": "4:memory:/job/step\n2:cpu,cpuacct:/job\n1:pids:/other\n",
    "cpu,cpuacct/cpu.cfs_quota_us": "-1",
    "cpu,cpuacct/cpu.cfs_period_us": "100000",
    "cpu,cpuacct/job/cpu.cfs_quota_us": "150000",
    "cpu,cpuacct/job/cpu.cfs_period_us": "50000",
    "memory/job/memory.limit_in_bytes": "1000000000",
    "memory/job/step/memory.limit_in_bytes": "9223372036854771712",
    "memory/other/memory.limit_in_bytes": "1",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_the_tightest_of_the_enclosing_cgroups_counts(files):
    assert (allocation.cpu_count(), allocation.memory_limit()) == (64, math.inf)
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)

    assert (allocation.cpu_count(), allocation.memory_limit()) == (3, 10**9)
    if sys.platform == "linux":
        cpus, memory, store = allocated()
        assert (cpus, memory) == (3, 7 * 10**8)
        assert store <= 3 * 10**8


@pytest.mark.parametrize(
    ("name", "value", "mebibytes"),
    [("MEM_PER_NODE", "900", 900), ("MEM_PER_CPU", "100", 400), ("MEM_PER_NODE", "0", math.inf)],
)
def test_slurm_s_allocation_counts_where_nothing_enforces_it(monkeypatch, name, value, mebibytes):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    monkeypatch.setenv(f"SLURM_{name}", value)

    assert (allocation.cpu_count(), allocation.memory_limit()) == (4, mebibytes * 2**20)


ROOM = """
from tgsweep.sweep.launchers.cluster import ray_session
with ray_session():
    from tgsweep.sweep.workers.capacity import Capacity
    print(Capacity(autoscaled=False).workers(gpu=False, threads=1))
"""


@pytest.mark.xdist_group("ray")
@pytest.mark.skipif(not shutil.which("taskset"), reason="Linux only")
def test_on_one_core_there_is_room_for_one_worker():
    command = ["taskset", "-c", str(min(os.sched_getaffinity(0))), sys.executable, "-c", ROOM]

    assert subprocess.check_output(command, env=ENVIRONMENT, text=True).split() == ["1"]
