"""The choice of launcher, the patches of Ray's private modules, and the job on a remote head."""

import inspect
import shutil
import socket
from pathlib import Path

import pytest
import ray
from ray._private import node, ray_constants

from tgsweep.errors import ClusterError, InputError
from tgsweep.store.folder import SweepFolder
from tgsweep.sweep.launchers.choosing import choose_launcher
from tgsweep.sweep.launchers.ray_patches import patched_ray
from tgsweep.sweep.launchers.remote import RemoteLauncher
from tgsweep.sweep.progress import Listener


@pytest.mark.parametrize("given_as", ["--address", "RAY_ADDRESS"])
@pytest.mark.parametrize(
    ("address", "advice"),
    [
        ("ray://127.0.0.1:{port}", "as in --address http://127.0.0.1:8265"),
        ("http://127.0.0.1:{port}", "no Ray job server"),
        ("127.0.0.1:{port}", "no Ray head answers"),
        ("slurm", "sbatch jobs/slurm.sbatch"),
    ],
)
def test_an_address_that_cannot_be_used_is_refused_with_advice(
    address, advice, given_as, monkeypatch
):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = address.format(port=closed.getsockname()[1])
        monkeypatch.setenv("RAY_ADDRESS", address if given_as == "RAY_ADDRESS" else "local")

        with pytest.raises(InputError, match=advice):
            choose_launcher(address if given_as == "--address" else None)


def test_ray_still_uses_the_private_names_that_are_patched():
    original = node.Node.start_api_server

    with patched_ray(embedded=True, loopback=True):
        assert node.Node.start_api_server is not original
        assert not ray_constants.ENABLE_RAY_CLUSTER
    with patched_ray(embedded=False, loopback=False):
        assert node.Node.start_api_server is original

    assert "self.start_api_server(" in inspect.getsource(node.Node.start_head_processes)
    assert "ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV" in inspect.getsource(ray._private.worker)
    assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(ray._private.services)


def test_a_ray_without_them_is_refused_and_left_unpatched(monkeypatch):
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.delattr(node.Node, "start_api_server")

    with pytest.raises(ClusterError, match="start_api_server"):
        patched_ray(embedded=True, loopback=True)

    assert ray_constants.ENABLE_RAY_CLUSTER


class Head(Listener):
    """A head whose connection drops once in the middle of the job's log."""

    address = "cluster.yaml"

    def __init__(self):
        self.statuses, self.heard = [], []

    def status(self, job):
        return self.statuses.pop(0)

    def submit(self, job, command):
        self.statuses = ["RUNNING", "SUCCEEDED"]

    def log(self, job):
        yield from ["Ray's own chatter", "1/2 trials done"]
        if self.statuses:
            raise ClusterError("dropped")
        yield from ["Waiting for a GPU worker.", "tgn runs eagerly", "2/2 trials done"]

    def run(self, command):
        return []

    def send(self, source, target):
        self.heard.append(f"up, marked as away: {Path('sweep/away.json').exists()}")

    def fetch(self, source, target):
        self.heard.append(f"down, marked as away: {Path('sweep/away.json').exists()}")

    def notice(self, message):
        self.heard.append(message)


def test_a_remote_job_is_followed_through_a_dropped_connection_and_brought_back():
    stored = Path(__file__).parents[1] / "formats/1"
    folder, head = SweepFolder(Path(shutil.copytree(stored, "sweep"))), Head()

    RemoteLauncher(head).run(folder, head, print)

    assert [line for line in head.heard if not line.startswith("Job ")] == [
        *("Sending the folder.", "up, marked as away: False"),
        *("1/2 trials done", "Waiting for a GPU worker.", "tgn runs eagerly", "2/2 trials done"),
        *("Bringing the folder back.", "down, marked as away: True"),
    ]
    assert folder.remote_job() is None
