"""Hosts for the cluster rehearsals, as namespaces of one Linux machine that reach only each other.

It needs root and iproute2, and a checkout outside /tmp, which each host replaces with its own.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROOT, BIN = Path(__file__).parents[1], Path(sys.executable).parent
LAPTOP, HEAD, WORKER = (f"10.77.0.{host}" for host in (1, 2, 3))
# In a PID namespace of its own too, because `ray stop` kills by name.
_APART = "unshare --net --pid --mount --uts --fork --mount-proc --kill-child".split()
_ROUTE_PROBE = "8.8.8.8"  # Ray learns its own address from the route there, and sends nothing
_SCRATCH = "REHEARSAL_SCRATCH"


def rehearse(steps: Callable[[Path], None], prepare: Callable[[Path], None] | None = None) -> None:
    """Runs this script again as the laptop, which calls `steps` with a scratch folder. Only
    `prepare`, which comes first, has the real network."""
    if scratch := os.environ.get(_SCRATCH):
        laptop = Path(scratch, "laptop")
        shell(_private_folders(laptop))
        shell(f"ip link add bridge up type bridge; ip addr add {LAPTOP}/24 dev bridge")
        shell(f"ip addr add {_ROUTE_PROBE}/32 dev bridge")
        os.chdir(laptop)
        os.environ.update(HOME=str(laptop), PATH=f"{BIN}:{os.environ['PATH']}")
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_USAGE_STATS_REPORT_URL="off")
        steps(Path(scratch))
        return
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        if prepare:
            prepare(Path(scratch))
        command = [*_APART, sys.executable, *sys.orig_argv[1:]]
        sys.exit(subprocess.call(command, env=os.environ | {_SCRATCH: scratch}))


def shell(command: str) -> str:
    """Runs a command, and returns its output. If it fails, so does the rehearsal."""
    ran = subprocess.run(["bash", "-euc", command], capture_output=True, text=True, check=False)
    if ran.returncode:
        sys.exit(f"{ran.stdout}{ran.stderr}failed: {command}")
    return ran.stdout


def wait_for(what: str, condition: Callable[[], object], seconds: float = 900) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"still waiting until {what}")
        time.sleep(0.5)
    print(f"== {what}", flush=True)


def start_host(scratch: Path, address: str, name: str, daemon: str) -> None:
    """Starts a host that runs `daemon`. Its home is `scratch/address`, and its link is `name`."""
    home = scratch / address
    script = (
        f"{_private_folders(home)}; hostname {name}; mount -t tmpfs none /run; touch {home}/apart; "
        f"until ip link show {name}n >/dev/null 2>&1; do sleep 0.1; done; "
        f"ip addr add {address}/24 dev {name}n; ip link set {name}n up; "
        f"ip route add default via {LAPTOP}; {daemon} & touch {home}/ready; wait"
    )
    host = subprocess.Popen([*_APART, "bash", "-euc", script])
    wait_for(f"{name} has its namespaces", (home / "apart").exists)
    shell(f"ip link add {name} master bridge up type veth peer name {name}n netns {host.pid}")
    wait_for(f"{name} is up", (home / "ready").exists)


def fill_uv_cache(scratch: Path) -> None:
    """Lets the hosts run a cluster file's setup commands without a network."""
    shutil.copy(shutil.which("uv") or sys.exit("uv is not installed"), scratch)
    (scratch / "cache").symlink_to(shell("uv cache dir").strip())
    variables = f"UV_PROJECT_ENVIRONMENT={scratch}/environment UV_NO_CONFIG=1"
    shell(f"{variables} uv sync --project {ROOT} --locked --no-dev --extra cluster")


def start_ssh_host(scratch: Path, address: str, name: str, **environment: str) -> None:
    """Starts a host with a new account's home, which trusts the keys in `scratch/key.pub`."""
    if not (scratch / "key").exists():
        shell(f"ssh-keygen -q -t ed25519 -N '' -f {scratch}/key")
    shutil.copytree("/etc/skel", scratch / address)
    (programs := scratch / address / ".local/bin").mkdir(parents=True)  # what would be downloaded
    (programs / "uv").symlink_to(scratch / "uv")
    (programs / "python3").symlink_to(Path(sys.executable).resolve())
    environment |= {"UV_OFFLINE": "1", "UV_CACHE_DIR": str((scratch / "cache").resolve())}
    environment["UV_NO_CONFIG"] = "1"  # or it compiles bytecode, for minutes
    variables = " ".join(f"{name}='{value}'" for name, value in environment.items())
    options = [f"SetEnv={variables}", f"AuthorizedKeysFile={scratch}/key.pub"]
    options += ["StrictModes=no", "PidFile=none"]
    sshd = f"{shutil.which('sshd')} -D -f /dev/null -h {scratch}/key "
    sshd += " ".join(f"-o {shlex.quote(each)}" for each in options)
    start_host(scratch, address, name, f"mkdir /run/sshd; {sshd}")


def _private_folders(home: Path) -> str:
    """Commands that give a namespace its own home and temporary folders. The interpreter may live
    under the real home, so the account is pointed elsewhere and nothing is mounted over that."""
    for name in ("tmp", ".ssh"):
        (home / name).mkdir(parents=True)
    others = Path("/etc/passwd").read_text().partition("\n")[2]
    accounts = "".join(f"{name}:x:0:0::{home}:/bin/bash\n" for name in ("root", "ubuntu"))
    (home / "passwd").write_text(accounts + others)
    return (
        f"mount --bind {home}/passwd /etc/passwd; mount --bind {home}/tmp /tmp; ip link set lo up"
    )
