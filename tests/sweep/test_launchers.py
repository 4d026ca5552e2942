"""The patches of Ray's private modules, and the job logic of a sweep on a remote head."""

import inspect
import shutil
from pathlib import Path

import pytest
import ray
from ray._private import node, ray_constants

from tgsweep.errors import ClusterError
from tgsweep.store.folder import SweepFolder
from tgsweep.sweep.launchers.ray_patches import patched_ray
from tgsweep.sweep.launchers.remote import RemoteLauncher
from tgsweep.sweep.progress import Listener


def test_ray_still_uses_the_private_names_that_are_patched():
    original = node.Node.start_api_server

    with patched_ray(embedded=True):
        assert node.Node.start_api_server is not original
        assert not ray_constants.ENABLE_RAY_CLUSTER
    with patched_ray(embedded=False):
        assert node.Node.start_api_server is original

    assert "self.start_api_server(" in inspect.getsource(node.Node.start_head_processes)
    assert "ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV" in inspect.getsource(ray._private.worker)
    assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(ray._private.services)


def test_a_ray_without_them_is_refused_and_left_unpatched(monkeypatch):
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.delattr(node.Node, "start_api_server")

    with pytest.raises(ClusterError, match="start_api_server"):
        patched_ray(embedded=True)

    assert ray_constants.ENABLE_RAY_CLUSTER


class Head(Listener):
    """A transport whose connection drops once in the job's log. `jobs.rehearse_cluster` runs the
    real one."""

    def __init__(self):
        self.file, self.statuses, self.heard = Path("cluster.yaml"), [], []
        self.file.touch()

    def command(self, command):
        if "job submit" in command:
            self.statuses = ["RUNNING", "SUCCEEDED"]
        elif "job logs" in command:
            yield from ["Ray's own chatter", "1/2 trials done"]
            if len(self.statuses) == 2:
                raise ClusterError("dropped")
            yield from ["tgn runs eagerly", "2/2 trials done"]
        elif command.startswith("python"):
            yield self.statuses.pop(0)

    def copy(self, direction, source, target):
        self.heard.append(f"{direction}, marked as away: {Path('sweep/away.json').exists()}")

    def notice(self, message):
        self.heard.append(message)


def test_a_remote_job_is_followed_through_a_dropped_connection_and_brought_back():
    stored = Path(__file__).parents[1] / "formats/1"
    folder, head = SweepFolder(Path(shutil.copytree(stored, "sweep"))), Head()

    RemoteLauncher(head).run(folder, head, print)

    assert [line for line in head.heard if not line.startswith("Job ")] == [
        *("Sending the folder.", "up, marked as away: False"),
        *("1/2 trials done", "tgn runs eagerly", "2/2 trials done"),
        *("Bringing the folder back.", "down, marked as away: True"),
    ]
    assert folder.remote_job() is None
