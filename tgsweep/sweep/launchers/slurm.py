"""Runs a sweep on the nodes of the SLURM job that this process belongs to.

This process is the head, and `srun` runs `ray start --block` on each other node. Ray's wrapper for
that, `ray symmetric-run`, refuses a node where Ray runs already and ends with `ray stop`, which
would kill the user's other jobs there. Here each job has its own ports, folders and token.
"""

import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from select import select
from tempfile import TemporaryDirectory

from tgsweep.errors import ClusterError, InputError
from tgsweep.store.folder import SweepFolder
from tgsweep.sweep.launchers.base import Launcher
from tgsweep.sweep.launchers.cluster import environment, ray_session
from tgsweep.sweep.launchers.node_resources import allocated
from tgsweep.sweep.progress import Listener, OnTrial

_SECONDS_TO_JOIN = 600  # an environment on a shared disk can be slow to import
# Preemption may come with no warning, and the warning of the time limit leaves two minutes.
_CHECKPOINT_SECONDS = 60
_ANY_PORT = "min-worker-port max-worker-port dashboard-agent-listen-port".split()
# Not in TMPDIR, which may be shared between nodes, or too long for a socket's path.
_scratch = partial(TemporaryDirectory, prefix="tgsweep-", dir="/tmp", ignore_cleanup_errors=True)


class Slurm(Launcher):
    """Starts Ray on a job's nodes. On SIGUSR1 the sweep stops at its trials' next checkpoints."""

    def __init__(self) -> None:
        try:
            job, self._node = os.environ["SLURM_JOB_ID"], os.environ["SLURMD_NODENAME"]
            self._nodes = int(os.environ["SLURM_JOB_NUM_NODES"])
        except KeyError as error:
            problem = "the address `slurm` is for a node of a SLURM job"
            raise InputError(f"{problem}; use `sbatch jobs/slurm.sbatch CONFIG`") from error
        self.description = f"SLURM job {job}, on {self._nodes} node{'s' * (self._nodes > 1)}"

    def run(self, folder: SweepFolder, listener: Listener, on_trial: OnTrial) -> None:
        from tgsweep.sweep.driver import Driver  # which imports Optuna and pandas

        driver = Driver(folder, listener, on_trial, _CHECKPOINT_SECONDS)
        before = signal.signal(signal.SIGUSR1, lambda *_: driver.stopping.set())
        try:
            driver.run(self._connected, autoscaled=False)
        finally:
            signal.signal(signal.SIGUSR1, before)

    @contextmanager
    def _connected(self) -> Iterator[None]:
        token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        with _scratch() as scratch, environment(token):
            if self._nodes == 1:
                with ray_session(temp_dir=scratch):
                    yield
            else:
                with ray_session(temp_dir=scratch, own_ip=self._own_ip()), self._other_nodes():
                    yield

    @contextmanager
    def _other_nodes(self) -> Iterator[None]:
        import ray

        others, head = self._nodes - 1, ray.get_runtime_context().gcs_address
        step = f"--nodes={others} --ntasks={others} --ntasks-per-node=1 --exclude={self._node}"
        # `--whole` gives a task all of the job's CPUs on its node.
        command = ["srun", *f"{step} --whole --export=ALL --no-kill".split(), sys.executable]
        # Leaving this block closes the tasks' input, which ends them in good order.
        with subprocess.Popen([*command, "-m", __name__, head], stdin=subprocess.PIPE) as srun:
            deadline = time.monotonic() + _SECONDS_TO_JOIN
            while (joined := len(ray.nodes())) < self._nodes:
                if srun.poll() is not None or time.monotonic() > deadline:
                    srun.terminate()
                    raise ClusterError(f"Ray started on {joined} of {self._nodes} nodes")
                time.sleep(0.5)
            yield

    def _own_ip(self) -> str:
        """Where the other nodes reach this one, whose own name often stands for loopback."""
        nodes = subprocess.check_output(["scontrol", "show", "hostnames"], text=True).split()
        other = next(node for node in nodes if node != self._node)
        shown = subprocess.check_output(["scontrol", "show", "node", other], text=True)
        with socket.socket(type=socket.SOCK_DGRAM) as route:  # nothing is sent
            route.connect((shown.partition("NodeAddr=")[2].split()[0], 1))
            return route.getsockname()[0]


def _join(head: str) -> None:
    """Runs a Ray node until standard input is closed."""
    cpus, memory, store = allocated()
    options = {"address": head, "num-cpus": cpus, "memory": memory, "object-store-memory": store}
    with _scratch() as scratch:
        options |= dict.fromkeys(_ANY_PORT, 0) | {"temp-dir": scratch}
        flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
        command = [
            sys.executable,
            "-m",
            "ray.scripts.scripts",
            "--logging-level=warning",
            "start",
            "--block",
            *flags,
        ]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as node:
            signal.signal(signal.SIGTERM, lambda *_: node.terminate())
            while node.poll() is None:
                if select([sys.stdin], [], [], 1)[0]:
                    node.terminate()
                    return
        sys.exit(node.returncode)


if __name__ == "__main__":
    _join(sys.argv[1])
