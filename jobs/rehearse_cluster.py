"""Runs the cluster workflow for real on one Linux machine, with a head and a worker in namespaces.

It brings cluster-ssh.yaml up with `ray up`, launches a sweep as from a laptop, drops the laptop's
connection, cuts the worker off midway, and checks that the sweep still completes and comes back.
It needs root, sshd, rsync and iproute2. The nodes use this Python environment in place of the
file's setup commands, and can reach nothing but each other.
"""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from shutil import which

import pandas as pd
from ruamel.yaml import YAML

LAPTOP, HEAD, WORKER = (f"10.77.0.{host}" for host in (1, 2, 3))
# In a PID namespace of its own too, because `ray stop` kills by name.
APART = "unshare --net --pid --mount --uts --fork --mount-proc --kill-child".split()
BIN = Path(sys.executable).parent
SWEEP = {
    "datasets": [{"generator": "conversations"}],
    "models": ["edgebank", {"name": "jodie", "params": {"epochs": 8, "width": 8, "time_width": 8}}],
    "seeds": 24,
}


def shell(command: str) -> None:
    subprocess.run(["bash", "-euc", command], check=True)


def wait_for(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 600
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"still waiting for {what}")
        time.sleep(0.5)
    print(f"== {what}", flush=True)


def private_folders(home: Path) -> str:
    """Commands that give a namespace its own home and temporary folders. The interpreter may live
    under the real home, so the account is pointed elsewhere and nothing is mounted over that."""
    for name in ("tmp", ".ssh"):
        (home / name).mkdir(parents=True)
    accounts = [line.split(":") for line in Path("/etc/passwd").read_text().splitlines()]
    edited = (
        [*each[:5], str(home), "/bin/bash"] if each[0] == "root" else each for each in accounts
    )
    (home / "passwd").write_text("".join(":".join(each) + "\n" for each in edited))
    return (
        f"mount --bind {home}/passwd /etc/passwd; mount --bind {home}/tmp /tmp; ip link set lo up"
    )


def start_host(scratch: Path, address: str, link: str) -> None:
    home = scratch / address
    setup = private_folders(home)
    (home / ".ssh/authorized_keys").write_bytes((scratch / "key.pub").read_bytes())
    exports = f"export PATH={BIN}:$PATH RAY_OVERRIDE_RESOURCES='{json.dumps({'CPU': 1})}'\n"
    for name in (".bashrc", ".bash_profile"):
        (home / name).write_text(exports)
    sshd = f"{which('sshd')} -D -f /dev/null -h {scratch}/key -o StrictModes=no -o PidFile=none"
    host = subprocess.Popen(
        [
            *APART,
            "bash",
            "-euc",
            f"{setup}; mount -t tmpfs none /run; mkdir /run/sshd; touch {home}/apart; "
            f"until ip link show {link}n >/dev/null 2>&1; do sleep 0.1; done; "
            f"ip addr add {address}/24 dev {link}n; ip link set {link}n up; "
            # Ray learns its own address from its default route. This one ends at the bridge.
            f"ip route add default via {LAPTOP}; {sshd} & touch {home}/ready; wait",
        ]
    )
    wait_for(f"{address} has its namespaces", (home / "apart").exists)
    shell(f"ip link add {link} master bridge up type veth peer name {link}n netns {host.pid}")
    wait_for(f"{address} runs sshd", (home / "ready").exists)


def timing_step(scratch: Path) -> None:
    laptop = scratch / "laptop"
    shell(private_folders(laptop))
    shell(f"ip link add bridge up type bridge; ip addr add {LAPTOP}/24 dev bridge")
    shell(f"ssh-keygen -q -t ed25519 -N '' -f {scratch}/key")
    start_host(scratch, HEAD, "head")
    start_host(scratch, WORKER, "worker")
    cluster = YAML(typ="safe").load(Path(__file__).parents[1] / "cluster-ssh.yaml")
    cluster["provider"] |= {"head_ip": HEAD, "worker_ips": [WORKER]}
    cluster["auth"] = {"ssh_user": "root", "ssh_private_key": f"{scratch}/key"}
    cluster |= {"file_mounts": {}, "setup_commands": []}
    os.chdir(laptop)
    os.environ.update(
        HOME=str(laptop), PATH=f"{BIN}:{os.environ['PATH']}", RAY_USAGE_STATS_ENABLED="0"
    )
    Path("cluster.yaml").write_text(json.dumps(cluster))
    Path("study.yaml").write_text(json.dumps(SWEEP))
    shell("ray up -y cluster.yaml > ray-up.txt 2>&1 || { cat ray-up.txt; exit 1; }")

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
    shell("tgsweep status sweeps/study; tgsweep resume sweeps/study --address cluster.yaml")

    trials = pd.read_csv("sweeps/study/trials.csv")
    assert trials["state"].tolist() == ["done"] * 25
    assert set(trials["node"]) == {HEAD, WORKER}
    assert Path("mlflow.db").exists()
    shell("tgsweep resume sweeps/study | grep 'is up, but is not used'")
    bare = "tgsweep launch grid --set models=edgebank --no-mlflow"
    shell(f"ray exec cluster.yaml {shlex.quote(bare)} | grep 'which this machine is a node of'")
    print(f"== complete: {trials['node'].value_counts().to_dict()}")


def main() -> None:
    if len(sys.argv) == 2:
        timing_step(Path(sys.argv[1]))
        return
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:  # /tmp is mounted over
        sys.exit(
            subprocess.run([*APART, sys.executable, __file__, scratch], check=False).returncode
        )


if __name__ == "__main__":
    main()
