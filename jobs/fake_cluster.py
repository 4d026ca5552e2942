"""A real Ray head on loopback, with its job server, whose autoscaler starts nodes on this machine.

This is Ray's fake multi-node provider under the autoscaler that KubeRay runs. Ray's own wrapper,
`AutoscalingCluster`, runs `ray stop`, which would kill every Ray process of the user.
"""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
from ray.autoscaler._private.fake_multi_node import node_provider as fake
from ray.autoscaler._private.kuberay.autoscaling_config import (
    _generate_legacy_autoscaling_config_fields,
)

_RAY = [sys.executable, "-m", "ray.scripts.scripts"]
_ENVIRONMENT = {
    "RAY_FAKE_CLUSTER": "1",
    "RAY_enable_autoscaler_v2": "1",
    "RAY_CLOUD_INSTANCE_ID": fake.FAKE_HEAD_NODE_ID,
    "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",
}


@dataclass
class FakeCluster:
    home: Path  # of its nodes
    address: str
    url: str

    def allow(self, node_types: Mapping[str, Mapping[str, Any]]) -> None:
        """Sets what the autoscaler may start: each type's `resources` and `max_workers`."""
        types = {fake.FAKE_HEAD_NODE_TYPE: {"resources": {}, "max_workers": 0}, **node_types}
        # As an external one, since Ray's wheel lacks the defaults for the type `fake_multinode`.
        module = f"{fake.__name__}.FakeMultiNodeProvider"
        provider = {"type": "external", "module": module, "gcs_address": self.address}
        off = ("disable_node_updaters", "disable_launch_config_check", "launch_multiple")
        config = {
            **_generate_legacy_autoscaling_config_fields(),  # empty, as under KubeRay
            "cluster_name": "fake",
            "provider": provider | dict.fromkeys(off, True),
            "max_workers": sum(each["max_workers"] for each in node_types.values()),
            "available_node_types": {
                name: {"node_config": {}, **each} for name, each in types.items()
            },
            "head_node_type": fake.FAKE_HEAD_NODE_TYPE,
        }
        (draft := self.home / "draft").write_text(json.dumps(config))
        draft.replace(self.home / "autoscaler.yaml")


@contextmanager
def fake_cluster(head_cpus: int, **environment: str) -> Iterator[FakeCluster]:
    """Starts a head that has this user's token, and may add no node yet."""
    token = subprocess.check_output([*_RAY, "get-auth-token", "--generate"], text=True)
    with ExitStack() as held:
        servers = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        port, http, client = (server.getsockname()[1] for server in servers)
    with TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:  # short, for sockets
        cluster = FakeCluster(Path(home), f"127.0.0.1:{port}", f"http://127.0.0.1:{http}")
        cluster.allow({})
        # Without this file, a head asks the metadata addresses of three clouds where it is.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: external}")
        flags = (
            f"--head --block --num-cpus={head_cpus} --num-gpus=0 --temp-dir={home} "
            f"--port={port} --dashboard-port={http} --ray-client-server-port={client} "
            "--min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 "
            f"--autoscaling-config={home}/autoscaler.yaml"
        )
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        inherited = {name: each for name, each in os.environ.items() if not name.startswith("RAY_")}
        environment |= {"HOME": home, "PATH": path, "RAY_AUTH_TOKEN": token}
        head = psutil.Popen(
            [*_RAY, "start", *flags.split()],
            env=inherited | _ENVIRONMENT | environment,
            cwd=home,
            stdout=subprocess.DEVNULL,
        )
        try:
            while not Path(home, "ray_current_cluster").exists():
                assert head.poll() is None, "Ray did not start"
                time.sleep(0.1)
            yield cluster
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in [head, *head.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
            head.wait()
