"""Runs a sweep's driver in this process, on an embedded Ray cluster or on a running one."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from tgsweep.errors import InputError
from tgsweep.store.folder import SweepFolder
from tgsweep.sweep.launchers.base import Launcher
from tgsweep.sweep.launchers.node_resources import allocated
from tgsweep.sweep.launchers.ray_patches import patched_ray
from tgsweep.sweep.launchers.ray_up import started_from_here
from tgsweep.sweep.progress import Listener, OnTrial

_SILENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",  # or it still reports that reporting is off
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` makes it copy the working directory
}
_LOOPBACK = {
    # Despite its name, this keeps Ray on loopback, and from finding its IP by a UDP connect.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
_LONGEST_TEMP_DIR = 39  # Ray adds up to 68 bytes, and a socket's path may have 107


@dataclass(frozen=True)
class Cluster(Launcher):
    """A Ray cluster that this process starts or joins."""

    address: str | None  # None: this process starts one, or has a session already
    description: str
    embedded: bool = False

    @classmethod
    def find(cls, address: str, origin: str = "--address") -> Self:
        """The cluster at an address, which may be empty, "auto" or "local"."""
        if address not in ("", "auto", "local"):
            if not _answers(address):
                raise InputError(f"{origin}: no Ray head answers at {address!r} (as in host:6379)")
            return cls(address, f"the cluster at {address} ({origin})")
        # `ray start` leaves this file on each node, and a killed one leaves it stale.
        marker = _temp_dir() / "ray_current_cluster"
        if address != "local" and marker.is_file() and _answers(head := marker.read_text().strip()):
            return cls(head, f"the cluster at {head}, which this machine is a node of")
        if address == "auto":
            raise InputError(f"{origin} is auto, but this machine is not a node of a live cluster")
        return cls(None, "embedded, on this machine only", embedded=True)

    def run(self, folder: SweepFolder, listener: Listener, on_trial: OnTrial) -> None:
        from tgsweep.sweep.driver import Driver  # which imports Optuna and pandas

        Driver(folder, listener, on_trial).run(self.connected, autoscaled=not self.embedded)

    def hints(self) -> Iterable[str]:
        return started_from_here() if self.embedded else ()

    def connected(self) -> AbstractContextManager[None]:
        return ray_session(self.address)


@contextmanager
def ray_session(
    address: str | None = None, temp_dir: str | None = None, own_ip: str | None = None
) -> Iterator[None]:
    """Joins the cluster at an address, or starts a head within this process's allocation. Only one
    with `own_ip` can be joined by other machines. An existing session is left as it is."""
    loopback = not own_ip and (not address or _LOOPBACK.items() <= os.environ.items())
    with environment(_SILENT | _LOOPBACK if loopback else _SILENT):
        import ray

        if ray.is_initialized():
            yield
            return
        options: dict[str, Any] = {}
        if not address:
            if not temp_dir and len(os.fsencode(_temp_dir())) > _LONGEST_TEMP_DIR:
                temp_dir = f"/tmp/ray-{os.getuid()}"
            cpus, memory, store = allocated()
            options = {"num_cpus": cpus, "_memory": memory, "object_store_memory": store}
            options |= {
                "include_dashboard": False,
                "_temp_dir": temp_dir,
                "_node_ip_address": own_ip,
            }
        with patched_ray(embedded=not address, loopback=loopback):
            try:
                ray.init(address or "local", logging_level=logging.ERROR, **options)
                # Ray puts a native handler in front of Python's, which prints a stack trace and
                # aborts the process three seconds later, however its shutdown is going.
                with suppress(ValueError, TypeError):  # another thread, or no Python handler
                    signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))
                yield
            finally:
                ray.shutdown()


@contextmanager
def environment(values: dict[str, str]) -> Iterator[None]:
    """Sets variables for a while. It touches no other, since the MLflow thread reads those."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


def _temp_dir() -> Path:
    system = os.environ.get("TMPDIR", "/tmp") if sys.platform == "linux" else "/tmp"
    return Path(os.environ.get("RAY_TMPDIR", system), "ray")


def _answers(address: str | None) -> bool:
    """Whether anything listens at the address. Ray itself would retry for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port):
            return False
        socket.create_connection((parts.hostname, parts.port), timeout=1.5).close()
    except (OSError, ValueError):
        return False
    return True
