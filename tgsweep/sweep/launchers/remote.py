"""Runs a sweep as a Ray job on the head of a cluster, from another machine.

The sweep folder holds its own data and config, so it is all that travels. While it is on the head,
its `away.json` says so, and nothing else may write to it.
"""

import re
import secrets
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Literal, Protocol

from tgsweep.errors import ClusterError
from tgsweep.store.contents import Contents
from tgsweep.store.folder import SweepFolder
from tgsweep.store.schema import RemoteJob
from tgsweep.sweep.launchers.base import Launcher
from tgsweep.sweep.progress import Listener, OnTrial

_JOBS = "--address http://127.0.0.1:8265"  # the head's job server, as seen from the head
# The lines of a job's output that are passed on. Its tables are printed once the folder is back.
_PROGRESS = re.compile(
    r"\d+/\d+ trials|Ray sees|A node|No node|A GPU|.* runs eagerly|Stopped|Traceback|\w*Error"
)
_STATUS = (
    "import sys; from ray.job_submission import JobSubmissionClient as Client; "
    "jobs = Client('http://127.0.0.1:8265').list_jobs(); "
    "print(*[job.status.value for job in jobs if job.submission_id == sys.argv[1]])"
)


class Transport(Protocol):
    """A way to reach a head. Its methods raise `ClusterError` when they cannot."""

    file: Path  # that describes the cluster

    def command(self, command: str) -> Iterator[str]:
        """Runs a shell command on the head, for as long as its lines of output are read."""

    def copy(self, direction: Literal["up", "down"], source: Path, target: Path) -> None:
        """Copies a folder's content to or from the head, where paths start at the home folder."""


class RemoteLauncher(Launcher):
    """Sends the folder unless it is there already, follows its job, and brings it back."""

    def __init__(self, head: Transport) -> None:
        self._head = head
        self.description = f"the cluster of {head.file}, as a job on its head"

    def may_hold(self, folder: SweepFolder) -> bool:
        """False if the folder was sent with another cluster file, unless that has since moved."""
        sent_with = Path(sent.cluster) if (sent := folder.remote_job()) else self._head.file
        return not sent_with.exists() or sent_with.samefile(self._head.file)

    def run(self, folder: SweepFolder, listener: Listener, on_trial: OnTrial) -> None:
        sent, notify = folder.remote_job(), listener.notice
        if sent is None or not self._status(sent.job):
            sent = self._send(folder, sent, notify)
        resume = folder.resume_command
        notify(f"Job {sent.job} goes on without this command. To follow it: {resume}")
        self._follow(sent.job, notify)
        notify("Bringing the folder back.")
        self._head.copy("down", _path_on_head(sent), folder.path)
        folder.save_remote_job(None)
        with suppress(ClusterError):  # only disk space is at stake
            self._run(f"rm -r ~/{_path_on_head(sent).parent}")
        if Contents(folder).unfinished:
            raise ClusterError("the job on the cluster ended before the sweep did")

    def _send(
        self, folder: SweepFolder, earlier: RemoteJob | None, notify: Callable[[str], None]
    ) -> RemoteJob:
        """A restarted head knows no job, but may still have its folder to go on with."""
        name = f"tgsweep-{secrets.token_hex(6)}"
        sent = earlier or RemoteJob(cluster=str(self._head.file.absolute()), job=name)
        path = _path_on_head(sent)
        if not self._run(f"mkdir -p ~/{path}; find ~/{path} -maxdepth 1 -name .sent"):
            notify("Sending the folder.")
            self._head.copy("up", folder.path, path)
        folder.save_remote_job(sent)
        resume = shlex.quote(f"cd ~/{path.parent} && tgsweep resume {path.name} --no-mlflow")
        submit = f"ray job submit {_JOBS} --no-wait --submission-id {sent.job} -- bash -c {resume}"
        self._run(f"touch ~/{path}/.sent; rm -f ~/{path}/away.json; {submit}")
        return sent

    def _follow(self, job: str, notify: Callable[[str], None]) -> None:
        shown = 0  # lines of the log, which comes from its start each time
        while True:
            with suppress(ClusterError):  # a dropped connection; the status tells if it is worse
                log = self._head.command(f"ray job logs {_JOBS} --log-style record --follow {job}")
                for line in islice(filter(_PROGRESS.match, log), shown, None):
                    notify(line)
                    shown += 1
            if self._status(job) not in ("PENDING", "RUNNING"):
                return

    def _status(self, job: str) -> str:
        """The job's status, or an empty string if the head does not know the job."""
        return self._run(f"python -c {shlex.quote(_STATUS)} {job}")[-1]

    def _run(self, command: str) -> list[str]:
        return list(self._head.command(command))


def _path_on_head(sent: RemoteJob) -> Path:
    return Path("tgsweep-jobs", sent.job, "sweep")
