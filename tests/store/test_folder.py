"""The sweep folder's archive, and its lock where the file system's own cannot be relied on."""

import errno
import fcntl
import os
import shutil
import socket
import threading
import time
from pathlib import Path

import pytest
from filelock import FileLock

from tests.commands import wait_for
from tgsweep import InputError
from tgsweep.store import locking
from tgsweep.store.folder import SweepFolder


@pytest.fixture
def folder():
    return SweepFolder(Path(shutil.copytree(Path(__file__).parents[1] / "formats/3", "sweep")))


def test_no_launch_overwrites_an_earlier_result(folder):
    changes = [{"cells": [key]} for key in "aba"]  # as when only the data changes
    changes.append({"config": folder.manifest().config | {"evaluation": {"ties": ["mean"]}}})

    for number, change in enumerate(changes):
        folder.write("results.csv", b"%d" % number)
        folder.save_manifest(folder.manifest().model_copy(update=change))

    kept = sorted(path.read_text() for path in folder.path.glob("earlier/*/results.csv"))
    assert kept == ["0", "1", "2", "3"]
    assert folder.save_manifest(folder.manifest()) is None


def lease_of_another_node(folder, age):
    name, renewed = ascii(os.path.realpath(folder.path)), time.time() - age
    lease = locking._Lease(folder=name, host="node7", token="its own", renewed=renewed)
    (folder.path / ".lease").write_text(lease.model_dump_json())


@pytest.mark.parametrize("refusal", [errno.ENOSYS, errno.ENOLCK, None])
def test_there_is_one_writer_without_locks_or_with_local_ones(folder, monkeypatch, refusal):
    def flock(*_):
        if refusal:
            raise OSError(refusal, os.strerror(refusal))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locking, "_RENEWAL_SECONDS", 0.01)
    with folder.writing():
        # The thread that renews the lease stands for one node, and this one for another.
        monkeypatch.setattr(socket, "gethostname", lambda: threading.current_thread().name)
        assert SweepFolder(folder.path).is_locked()
        with pytest.raises(InputError, match="is running"), SweepFolder(folder.path).writing():
            pass
        assert not SweepFolder(Path(shutil.copytree("sweep", "copy", ignore=drafts))).is_locked()
    assert not folder.is_locked()


def drafts(_, names):
    return [name for name in names if name.startswith(".lease.")]


def test_a_failed_node_s_lock_is_taken_once_its_lease_is_over(folder):
    with FileLock(folder.path / ".lock"):
        lease_of_another_node(folder, age=0)
        assert folder.is_locked()
        lease_of_another_node(folder, age=61)
        assert not folder.is_locked()
        with folder.writing():
            assert SweepFolder(folder.path).is_locked()


def test_a_writer_that_has_lost_its_lease_stops(folder, monkeypatch):
    monkeypatch.setattr(locking, "_RENEWAL_SECONDS", 0.01)
    with folder.writing():
        wait_for(lambda: lease_of_another_node(folder, age=0) or folder._lock.lost_to)
        with pytest.raises(InputError, match="node7 has taken"):
            folder.write("results.csv", b"")
