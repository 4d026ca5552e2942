"""Running a sweep folder on the head of a cluster that `ray up` has started, from another machine.

The folder holds its own data and config, so it is all that travels. While it is away, a file in it
says where, and nothing else may write to it.
"""

import json
import re
import secrets
import shlex
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen

from tgsweep.errors import ClusterError, InputError
from tgsweep.store.folder import SweepFolder
from tgsweep.store.schema import RemoteJob
from tgsweep.sweep.config.loading import read_mapping

_JOBS = "--address http://127.0.0.1:8265"  # the head's job server, as seen from the head
_MARK = "from-the-head:"
# Of the job's output. Its tables are printed here, once the folder is back.
_PROGRESS = re.compile(r"\d+/\d+ trials|Ray sees|A node|No node|Stopped|Error|Traceback|\w+Error")
_STATUS = (
    "import sys; from ray.job_submission import JobSubmissionClient as Client; "
    "jobs = Client('http://127.0.0.1:8265').list_jobs(); "
    "print(*[job.status.value for job in jobs if job.submission_id == sys.argv[1]])"
)


@dataclass(frozen=True)
class RayUpLauncher:
    file: Path  # the cluster's

    def __post_init__(self) -> None:
        if not self.file.is_file():
            raise InputError(f"--address: no such file: {self.file}")
        if "provider" not in read_mapping(self.file):
            raise InputError(
                f"--address: {self.file} has no `provider`, so is not a file for `ray up`"
            )

    @property
    def description(self) -> str:
        return f"the cluster of {self.file}, as a job on its head"

    def may_hold(self, folder: SweepFolder) -> bool:
        """False if the folder was sent with another cluster file, unless that has since moved."""
        sent_with = Path(remote_job.cluster) if (remote_job := folder.remote_job()) else self.file
        return not sent_with.exists() or sent_with.samefile(self.file)

    def run(self, folder: SweepFolder, notify: Callable[[str], None]) -> None:
        """Sends the folder unless it is there, follows its job, and brings it back."""
        remote_job = folder.remote_job()
        if remote_job is None or not self._status(remote_job.job):
            remote_job = self._send(folder, remote_job, notify)
        notify(
            f"Job {remote_job.job} goes on without this command. To follow it: {folder.resume_command}"
        )
        shown = 0  # lines of its log, which comes from the start each time
        while True:
            with suppress(
                ClusterError
            ):  # a dropped connection; the status says if the head is gone
                follow = f"ray job logs {_JOBS} --log-style record --follow {remote_job.job}"
                lines = (line for line in self._command(follow) if _PROGRESS.match(line))
                for line in islice(lines, shown, None):
                    notify(line)
                    shown += 1
            if self._status(remote_job.job) not in ("PENDING", "RUNNING"):
                break
        notify("Bringing the folder back.")
        self._copy("down", str(_place(remote_job)), str(folder.path))
        folder.save_remote_job(None)
        with suppress(ClusterError):  # only disk space is at stake
            list(self._command(f"rm -r ~/{_place(remote_job).parent}"))

    def _send(
        self, folder: SweepFolder, earlier: RemoteJob | None, notify: Callable[[str], None]
    ) -> RemoteJob:
        """A restarted head knows no job, but may still have its folder to go on with."""
        remote_job = earlier or RemoteJob(
            cluster=str(self.file.absolute()), job=f"tgsweep-{secrets.token_hex(6)}"
        )
        place = _place(remote_job)
        if not list(self._command(f"mkdir -p ~/{place}; find ~/{place} -maxdepth 1 -name .sent")):
            notify("Sending the folder.")
            self._copy("up", str(folder.path), str(place))
        folder.save_remote_job(remote_job)
        resume = f"cd ~/{place.parent} && tgsweep resume {place.name} --no-mlflow"
        options = f"{_JOBS} --no-wait --submission-id {remote_job.job}"
        submit = f"ray job submit {options} -- bash -c {shlex.quote(resume)}"
        list(self._command(f"touch ~/{place}/.sent; rm -f ~/{place}/away.json; {submit}"))
        return remote_job

    def _status(self, job: str) -> str:
        """Empty for a job that the head does not know."""
        return list(self._command(f"python -c {shlex.quote(_STATUS)} {job}"))[-1]

    def _command(self, command: str) -> Iterator[str]:
        """The lines that it prints on the head, as they come. It runs only while they are read."""
        marked = f"set -o pipefail; {{ {command}; }} 2>&1 | sed -u 's/^/{_MARK}/'"
        for line in self._launcher("exec", str(self.file), marked):
            if line.startswith(_MARK):
                yield line.removeprefix(_MARK)

    def _copy(self, direction: str, source: str, target: str) -> None:
        # Without the cluster's filters, which are for the source code and leave out sweeps.
        config = read_mapping(self.file) | {"rsync_exclude": [".lock", ".sent"], "rsync_filter": []}
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
            json.dump(config, file)
            file.flush()
            list(self._launcher(f"rsync-{direction}", file.name, f"{source}/", f"{target}/"))

    def _launcher(self, *arguments: str) -> Iterator[str]:
        """Ray's own command, in a process of its own, as it prints a great deal."""
        command, last = (
            [sys.executable, "-m", "ray.scripts.scripts", *arguments],
            deque[str](maxlen=3),
        )
        with Popen(
            command, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, text=True, errors="replace"
        ) as ray:
            for line in ray.stdout or ():
                last.append(line)
                yield line.rstrip()
        if ray.returncode:
            cause = " ".join(" ".join(last).split())[-300:]
            raise ClusterError(
                f"`ray {arguments[0]} {self.file}` failed; is the cluster up? ({cause})"
            )


def _place(remote_job: RemoteJob) -> Path:
    """Of the folder on the head, from its home."""
    return Path("tgsweep-jobs", remote_job.job, "sweep")


def started_from_here() -> Iterator[str]:
    """Hints about the cluster files in the working directory that `ray up` has been run on. It
    goes by what that leaves on this machine, since asking a cloud would not be silent."""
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
