"""Reaching the head of a cluster that `ray up` has started."""

import json
import shlex
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen

from tgsweep.errors import ClusterError, InputError
from tgsweep.sweep.config.loading import read_mapping
from tgsweep.sweep.launchers.remote import LOCAL_FILES

_MARK = "from-the-head:"  # tells a command's output from Ray's own
# Where the cluster files install the project. With a buffer, a job's lines would come at its end.
_EXPORTS = "export PATH=~/tgsweep/.venv/bin:$PATH PYTHONUNBUFFERED=1"
_JOBS = "--address http://127.0.0.1:8265"  # the head's job server, as seen from the head
_STATUS = (
    "import sys; from ray.job_submission import JobSubmissionClient as Client; "
    "jobs = Client('http://127.0.0.1:8265').list_jobs(); "
    "print(*[job.status.value for job in jobs if job.submission_id == sys.argv[1]])"
)


class RayUpHead:
    """A `Head` through `ray exec` and `ray rsync-up` or `ray rsync-down`."""

    def __init__(self, file: Path) -> None:
        if not file.is_file():
            raise InputError(f"--address: no such file: {file}")
        if "provider" not in read_mapping(file):
            raise InputError(f"--address: {file} has no `provider`, so is not a file for `ray up`")
        self._file, self.address = file, str(file.absolute())

    def status(self, job: str) -> str:
        return self.run(f"python -c {shlex.quote(_STATUS)} {job}")[-1]

    def submit(self, job: str, command: str) -> None:
        entrypoint = f"bash -c {shlex.quote(command)}"
        self.run(f"ray job submit {_JOBS} --no-wait --submission-id {job} -- {entrypoint}")

    def log(self, job: str) -> Iterator[str]:
        return self._command(f"ray job logs {_JOBS} --log-style record --follow {job}")

    def run(self, command: str) -> list[str]:
        return list(self._command(command))

    def send(self, source: Path, target: Path) -> None:
        self.run(f"mkdir -p ~/{target}")
        self._rsync("up", source, target)

    def fetch(self, source: Path, target: Path) -> None:
        self._rsync("down", source, target)

    def _command(self, command: str) -> Iterator[str]:
        marked = f"set -o pipefail; {_EXPORTS}; {{ {command}; }} 2>&1 | sed -u 's/^/{_MARK}/'"
        for line in self._ray("exec", self.address, marked):
            if line.startswith(_MARK):
                yield line.removeprefix(_MARK)

    def _rsync(self, direction: str, source: Path, target: Path) -> None:
        # Without the cluster's filters, which are for the source code and leave out sweeps.
        config = read_mapping(self._file) | {"rsync_exclude": LOCAL_FILES, "rsync_filter": []}
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
            json.dump(config, file)
            file.flush()
            list(self._ray(f"rsync-{direction}", file.name, f"{source}/", f"{target}/"))

    def _ray(self, *arguments: str) -> Iterator[str]:
        """Runs Ray's command in a process of its own, since it prints a great deal."""
        command = [sys.executable, "-m", "ray.scripts.scripts", *arguments]
        last = deque[str](maxlen=3)
        with Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, errors="replace") as ray:
            for line in ray.stdout or ():
                last.append(line)
                yield line.rstrip()
        if ray.returncode:
            cause = " ".join(" ".join(last).split())[-300:]
            failed = f"`ray {arguments[0]} {self._file}` failed"
            raise ClusterError(f"{failed}; is the cluster up? ({cause})")


def started_from_here() -> Iterator[str]:
    """Yields a hint for each cluster file in the working directory that `ray up` has been run on.
    It reads what that leaves on this machine, since asking a cloud would use the network."""
    scratch, names = Path(tempfile.gettempdir()), {}
    for cache in scratch.glob("ray-config-*"):
        with suppress(OSError, ValueError, LookupError):
            config = json.loads(cache.read_bytes())["config"]
            names[config["cluster_name"]] = config["provider"]["type"]
    for file in sorted(Path().glob("cluster*.y*ml")) if names else ():
        with suppress(InputError, OSError, ValueError, LookupError, TypeError):
            name = read_mapping(file)["cluster_name"]
            state = "was started from here, and may still be up"
            if names[name] == "local":
                nodes = json.loads((scratch / f"ray/cluster-{name}.state").read_bytes())
                if all(node["state"] == "terminated" for node in nodes.values()):
                    continue
                state = "is up"
            yield f"The cluster of {file} {state}, but is not used; to use it, add --address {file}"
