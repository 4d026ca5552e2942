"""Runs the cluster workflow for real on one Linux machine, with a head and a worker in namespaces.

It brings cluster-ssh.yaml up with `ray up`, launches a sweep as from a laptop, drops the laptop's
connection, cuts the worker off midway, and checks that the sweep still completes and comes back.
The file's setup commands run in new home folders. It needs sshd, rsync and uv.
"""

import json
import os
import shlex
import signal
import subprocess
from pathlib import Path

import pandas as pd
from ruamel.yaml import YAML

from jobs.namespaces import (
    HEAD,
    ROOT,
    WORKER,
    fill_uv_cache,
    rehearse,
    shell,
    start_ssh_host,
    wait_for,
)

SWEEP = {
    "datasets": [{"generator": "conversations"}],
    "models": ["edgebank", {"name": "jodie", "params": {"epochs": 8, "width": 8, "time_width": 8}}],
    "seeds": 24,
}


def steps(scratch: Path) -> None:
    for address, name in ((HEAD, "head"), (WORKER, "worker")):
        start_ssh_host(scratch, address, name, RAY_OVERRIDE_RESOURCES='{"CPU":1}')
    cluster = YAML(typ="safe").load(ROOT / "cluster-ssh.yaml")
    cluster["provider"] |= {"head_ip": HEAD, "worker_ips": [WORKER]}
    cluster["auth"] = {"ssh_user": "root", "ssh_private_key": f"{scratch}/key"}
    cluster["file_mounts"] = {
        there: str(ROOT / here) for there, here in cluster["file_mounts"].items()
    }
    Path("cluster.yaml").write_text(json.dumps(cluster))
    Path("study.yaml").write_text(json.dumps(SWEEP))
    shell("ray up -y cluster.yaml")
    wait_for("the worker has joined", (scratch / WORKER / "tmp/ray/ray_current_cluster").exists)

    def trained_on(address: str) -> int:
        records = (scratch / HEAD).glob("tgsweep-jobs/*/sweep/trials/*.json")
        return sum(f'"node": "{address}"' in record.read_text() for record in records)

    launch = subprocess.Popen(
        shlex.split("tgsweep launch study.yaml --address cluster.yaml"), start_new_session=True
    )
    wait_for(
        "both nodes have run trials",
        lambda: launch.poll() is not None or (trained_on(HEAD) and trained_on(WORKER)),
    )
    assert launch.poll() is None, "the command ended early"
    os.killpg(launch.pid, signal.SIGKILL)
    shell("ip link set worker down")
    before = trained_on(HEAD) + trained_on(WORKER)
    assert before < 25, "the sweep was over too soon"
    print(f"== the laptop's command is killed and the worker cut off, after {before} trials")
    print(shell("tgsweep status sweeps/study; tgsweep resume sweeps/study --address cluster.yaml"))

    trials = pd.read_csv("sweeps/study/trials.csv")
    assert trials["state"].tolist() == ["done"] * 25
    assert set(trials["node"]) == {HEAD, WORKER}
    assert Path("mlflow.db").exists()
    shell("tgsweep resume sweeps/study | grep 'is up, but is not used'")
    bare = "tgsweep launch grid --set models=edgebank --no-mlflow"
    shell(f"ray exec cluster.yaml {shlex.quote(bare)} | grep 'which this machine is a node of'")
    for address in (HEAD, WORKER):
        shell(
            f"for file in .bashrc .profile; do cmp /etc/skel/$file {scratch}/{address}/$file; done"
        )
    assert "Stopped" in shell("ray down -y cluster.yaml")
    print(f"== complete: {trials['node'].value_counts().to_dict()}")


if __name__ == "__main__":
    rehearse(steps, fill_uv_cache)
