"""Runs a sweep as a Ray job on the head of a cluster, from another machine.

The sweep folder holds its own data and config, so it is all that travels. While it is on the head,
its `away.json` says so, and nothing else may write to it.
"""

import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Protocol

from tgsweep.errors import ClusterError
from tgsweep.store.contents import Contents
from tgsweep.store.folder import SweepFolder
from tgsweep.store.schema import RemoteJob
from tgsweep.sweep.launchers.base import Launcher
from tgsweep.sweep.progress import Listener, OnTrial

UNFINISHED = ("PENDING", "RUNNING")  # of a job's statuses
LOCAL_FILES = (".lock", ".lease*", ".sent", "away.json")  # about one copy, so they do not travel
# The lines of a job's output that are passed on. Its tables are printed once the folder is back.
_PROGRESS = re.compile(
    r"\d+/\d+ trials|Ray sees|A node|Waiting for|The autoscaler|A GPU|.* runs eagerly|Stopped"
    r"|Traceback|Unexpected error|\w*Error|.*: (command )?not found"
)


class Head(Protocol):
    """A way to reach a head, where paths start at the home folder. Its methods raise
    `ClusterError` when they cannot."""

    address: str  # a URL, or the absolute path of a cluster's file

    def status(self, job: str) -> str:
        """The job's status, or an empty string if the head does not know the job."""

    def submit(self, job: str, command: str) -> None:
        """Starts a shell command as a job of that name."""

    def log(self, job: str) -> Iterator[str]:
        """The lines of the job's output from its start. They may end before the job does."""

    def run(self, command: str) -> list[str]:
        """Runs a shell command to its end, and returns its lines of output."""

    def send(self, source: Path, target: Path) -> None:
        """Copies a folder's content to the head, except for `LOCAL_FILES`."""

    def fetch(self, source: Path, target: Path) -> None:
        """Copies it from the head."""


class RemoteLauncher(Launcher):
    """Sends the folder unless it is there already, follows its job, and brings it back."""

    def __init__(self, head: Head) -> None:
        self._head = head
        self.description = f"the cluster of {head.address}, as a job on its head"

    def may_hold(self, folder: SweepFolder) -> bool:
        """False if the folder was sent to another address, unless that is a file that has moved."""
        here = self._head.address
        there = sent.cluster if (sent := folder.remote_job()) else here
        if "://" in here or "://" in there:
            return here == there
        return not Path(there).exists() or Path(there).samefile(here)

    def run(self, folder: SweepFolder, listener: Listener, on_trial: OnTrial) -> None:
        sent, notify = folder.remote_job(), listener.notice
        if sent is None or not self._head.status(sent.job):
            sent = self._send(folder, sent, notify)
        resume = folder.resume_command
        notify(f"Job {sent.job} goes on without this command. To follow it: {resume}")
        self._follow(sent.job, notify)
        notify("Bringing the folder back.")
        self._head.fetch(_path_on_head(sent), folder.path)
        folder.save_remote_job(None)
        with suppress(ClusterError):  # only disk space is at stake
            self._head.run(f"rm -r ~/{_path_on_head(sent).parent}")
        if Contents(folder).unfinished:
            raise ClusterError("the job on the cluster ended before the sweep did")

    def _send(
        self, folder: SweepFolder, earlier: RemoteJob | None, notify: Callable[[str], None]
    ) -> RemoteJob:
        """A restarted head knows no job, but may still have its folder to go on with."""
        name = f"tgsweep-{secrets.token_hex(6)}"
        sent = earlier or RemoteJob(cluster=self._head.address, job=name)
        path = _path_on_head(sent)
        if not (earlier and "kept" in self._head.run(f"! test -e ~/{path}/.sent || echo kept")):
            notify("Sending the folder.")
            self._head.send(folder.path, path)
        folder.save_remote_job(sent)
        resume = f"tgsweep resume {path.name} --no-mlflow"
        self._head.submit(sent.job, f"cd ~/{path.parent} && touch {path.name}/.sent && {resume}")
        return sent

    def _follow(self, job: str, notify: Callable[[str], None]) -> None:
        shown = 0  # lines of the log, which comes from its start each time
        running = True
        while running:
            running = self._head.status(job) in UNFINISHED  # first, so that no last line is missed
            with suppress(ClusterError):  # a dropped connection; the status tells if it is worse
                for line in islice(filter(_PROGRESS.match, self._head.log(job)), shown, None):
                    notify(line)
                    shown += 1


def _path_on_head(sent: RemoteJob) -> Path:
    return Path("tgsweep-jobs", sent.job, "sweep")
