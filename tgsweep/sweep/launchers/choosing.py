"""Chooses the launcher that an address stands for."""

import os
import sys
from pathlib import Path

from tgsweep.errors import InputError
from tgsweep.sweep.launchers.base import Launcher
from tgsweep.sweep.launchers.cluster import Cluster
from tgsweep.sweep.launchers.ray_up import RayUpHead
from tgsweep.sweep.launchers.remote import RemoteLauncher
from tgsweep.sweep.launchers.slurm import Slurm


def choose_launcher(address: str | None) -> Launcher:
    """The launcher for `--address`, or else for `RAY_ADDRESS`."""
    if address and address.endswith((".yaml", ".yml")):
        return RemoteLauncher(RayUpHead(Path(address).expanduser()))
    in_session = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    origin = "--address" if address else "RAY_ADDRESS"
    given = address or ("" if in_session else os.environ.get("RAY_ADDRESS", ""))
    if given.startswith(("http://", "https://")):
        from tgsweep.sweep.launchers.job_server import JobServer  # which imports requests

        return RemoteLauncher(JobServer(given))
    if given.startswith("ray://"):
        host = given.removeprefix("ray://").rsplit(":", 1)[0]
        raise InputError(
            f"{origin}: Ray Client (ray://) cannot run a sweep, whose folder has to be on a node "
            f"of the cluster; use the head's job server, as in --address http://{host}:8265"
        )
    if in_session:
        if address:
            raise InputError("Ray is already running in this process; leave the address out")
        return Cluster(None, "the session that this process already has")
    return Slurm() if given == "slurm" else Cluster.find(given, origin)
