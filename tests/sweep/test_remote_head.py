"""Sweeps on a real head that has a job server and an autoscaler, but no config from `ray up`."""

import socket
import socketserver
import threading
from contextlib import closing, suppress
from pathlib import Path
from select import select
from urllib.parse import urlsplit

import pytest
import ray
from urllib3 import Retry

import tgsweep
from jobs.fake_cluster import fake_cluster
from jobs.rehearse_kubernetes import gpu_group
from tests.commands import wait_for
from tests.support import small_spec, write_events
from tgsweep.sweep.config.schema import Resources
from tgsweep.sweep.launchers import job_server
from tgsweep.sweep.launchers.cluster import ray_session
from tgsweep.sweep.progress import Listener
from tgsweep.sweep.workers.job_queue import JobQueue
from tgsweep.sweep.workers.router import WorkerPools
from tgsweep.trial.spec import Job

pytestmark = pytest.mark.xdist_group("ray")


@pytest.fixture(scope="module")
def cluster():
    with fake_cluster(head_cpus=1) as cluster:
        yield cluster


class Link(socketserver.ThreadingTCPServer):
    """Forwards a port, as `kubectl port-forward` does. It drops a connection that carries `cut`."""

    daemon_threads = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), None)
        self._port, self.cut, self.drops, self.uploads = urlsplit(url).port, None, 0, 0
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, near, _):
        with socket.create_connection(("127.0.0.1", self._port)) as far, suppress(OSError):
            while data := (end := select([near, far], [], [])[0][0]).recv(2**16):
                self.uploads += data.startswith(b"PUT /api/packages")
                if self.cut and self.cut in data:
                    self.drops += 1
                    return
                (far if end is near else near).sendall(data)


def test_a_job_outlasts_a_dropped_connection_and_its_folder_comes_back(cluster, monkeypatch):
    monkeypatch.setattr(job_server, "RETRY", Retry(1))
    monkeypatch.setattr(job_server, "PART_BYTES", 6000)
    config = {"datasets": [str(write_events("events.csv"))], "models": ["edgebank"]}
    link, listener, heard = Link(cluster.url), Listener(), []
    given = {"address": link.url, "mlflow": False, "listener": listener}

    def cut_once_submitted(message):
        link.cut = b"GET /api/jobs/" if message.startswith("Job ") else None

    listener.notice = cut_once_submitted
    with pytest.raises(tgsweep.ClusterError, match="connection"):
        tgsweep.launch(config, out="sweep", **given)
    assert link.uploads > 1, "the folder goes up in parts"
    assert link.drops == 2, "it tries again before it gives up"
    for elsewhere in ("local", cluster.url):
        with pytest.raises(tgsweep.InputError, match=f"resume sweep --address {link.url}"):
            tgsweep.resume("sweep", address=elsewhere)
    link.cut, listener.notice = None, heard.append
    sweep = tgsweep.resume("sweep", **given)
    link.shutdown()

    assert "Sending the folder." not in heard
    assert sum(line.startswith("1/1 trials done, 0 failed, 1/1 tested") for line in heard) == 1
    assert [trial.state for trial in sweep.contents.trials] == ["done"]
    assert len(sweep.predictions("edgebank"))
    assert sweep.contents.folder.remote_job() is None
    assert not list(cluster.home.glob("tgsweep-jobs/*"))


def test_a_wrong_token_is_named_before_anything_is_written(cluster, monkeypatch):
    monkeypatch.setattr(job_server, "_token_header", lambda: {"authorization": "Bearer wrong"})

    with pytest.raises(tgsweep.InputError, match="set RAY_AUTH_TOKEN"):
        tgsweep.launch("grid", address=cluster.url)

    assert not Path("sweeps").exists()


@pytest.fixture
def pools(cluster, monkeypatch):
    """Asks for two GPU workers, until a condition holds of the pools and their messages."""
    monkeypatch.setattr("tgsweep.sweep.workers.waiting.PATIENCE_SECONDS", 0)
    monkeypatch.setattr("tgsweep.sweep.workers.router._SECONDS_BETWEEN_LOOKS", 0.2)
    monkeypatch.setattr("tgsweep.sweep.workers.capacity._AUTOSCALER_CONFIG", "no such file")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # or Ray leaves loopback

    def until(condition, device):
        queue, heard = JobQueue([""]), []
        for seed in range(2):
            queue.push([Job(small_spec("tgn", seed))], (0,))
        resources = Resources(device=device, trials_per_gpu=1)
        with closing(WorkerPools(resources, queue, heard.append, autoscaled=True)) as workers:
            wait_for(lambda: workers.resize() or condition(workers, "\n".join(heard)))
        return heard

    with ray_session(cluster.address):
        yield until


def test_gpus_are_asked_for_from_zero_and_a_refusal_is_reported(cluster, pools):
    gpu = gpu_group(max_workers=1)

    heard = pools(lambda _, heard: "no node" in heard, "gpu")
    assert heard[-1] == "Waiting for a GPU worker. The autoscaler may add no node with enough GPUs."

    heard = pools(lambda workers, _: workers.cpus.queue, "auto")
    assert "The autoscaler may add no node with a GPU; using CPUs." in heard

    cluster.allow({"broken": gpu | {"resources": {"GPU": 1, "object_store_memory": 1}}})
    heard = pools(lambda _, heard: "cannot start" in heard, "gpu")
    assert (
        "Waiting for a GPU worker. The autoscaler cannot start a node of type broken" in heard[-1]
    )

    cluster.allow({"gpu": gpu})
    heard = pools(lambda *_: ray.cluster_resources().get("GPU"), "auto")
    assert not any("using CPUs" in line for line in heard)
