"""The lock that keeps a sweep folder to one writer, also on NFS and Lustre.

The system's file lock ends with its process, but a shared file system may have none, keep it to one
node, or hold on to it when a node fails. So the writer also renews a lease, for other nodes to see.
"""

import errno
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from tgsweep.errors import InputError

_LEASE_SECONDS, _RENEWAL_SECONDS = 60.0, 5.0
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class _Lease(BaseModel):
    folder: str  # so that a copy of the folder is not locked too
    host: str
    token: str
    renewed: float  # Unix time. Other nodes may see a modification time only from their cache.

    @property
    def expired(self) -> bool:
        return time.time() - self.renewed > _LEASE_SECONDS


class FolderLock:
    """One writer's hold on a folder.

    Attributes:
        lost_to: The host that took the folder while this process was stalled or cut off.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._file, self._lease = folder, folder / ".lock", folder / ".lease"
        self.lost_to: str | None = None

    def is_held(self) -> bool:
        try:
            with self._system_lock(timeout=0) as state:
                lease = self._lease_of_another(state)
        except OSError:  # a folder that cannot be written to has no writer here
            return False
        return not lease.expired if lease else state == "busy"

    @contextmanager
    def held(self, notify: Callable[[str], None]) -> Iterator[None]:
        with ExitStack() as stack:
            state = stack.enter_context(self._system_lock(0.3))  # `is_held` may have it a moment
            if lease := self._lease_of_another(state):
                self._wait_out(lease, notify)
            if lease and state == "busy":  # a node that has failed still holds it
                self._file.unlink(missing_ok=True)
                state = stack.enter_context(self._system_lock(0.3))
            if state == "busy":
                raise InputError(f"another tgsweep is running in {self._folder}")
            stack.enter_context(self._leased())
            yield

    @contextmanager
    def _system_lock(self, timeout: float) -> Iterator[Literal["taken", "busy", "unsupported"]]:
        # The library's fallback is a marker file, which a killed job would leave for ever.
        lock = FileLock(self._file, timeout=timeout, fallback_to_soft=False)
        state: Literal["taken", "busy", "unsupported"] = "taken"
        try:
            lock.acquire()
        except Timeout:
            state = "busy"
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            state = "unsupported"
        try:
            yield state
        finally:
            lock.release()

    def _lease_of_another(self, state: str) -> _Lease | None:
        """The lease of a writer that the system's lock cannot vouch for."""
        lease = self._read()
        if lease and lease.host == socket.gethostname() and state != "unsupported":
            return None
        return lease

    def _wait_out(self, lease: _Lease, notify: Callable[[str], None]) -> None:
        deadline = time.monotonic() + _LEASE_SECONDS  # in case its clock is ahead
        if not lease.expired:
            notify(f"Waiting up to {_LEASE_SECONDS:g} s to see if {lease.host} still runs it.")
        while not lease.expired and time.monotonic() < deadline:
            time.sleep(_RENEWAL_SECONDS / 10)
            if (now := self._read()) is None:
                return
            if now != lease:
                raise InputError(f"another tgsweep is running in {self._folder}, on {now.host}")

    @contextmanager
    def _leased(self) -> Iterator[None]:
        token, over = secrets.token_hex(8), threading.Event()

        def renew() -> None:
            while not over.wait(_RENEWAL_SECONDS):
                if (lease := self._read()) and lease.token != token:
                    self.lost_to = lease.host
                    return
                with suppress(OSError):  # the sweep's own writes report a full disk
                    self._write(token)

        self._write(token)
        (thread := threading.Thread(target=renew, daemon=True)).start()
        try:
            yield
        finally:
            over.set()
            thread.join()
            if (lease := self._read()) is None or lease.token == token:
                self._lease.unlink(missing_ok=True)

    def _read(self) -> _Lease | None:
        with suppress(OSError, ValidationError):
            lease = _Lease.model_validate_json(self._lease.read_bytes())
            return lease if lease.folder == self._name else None
        return None

    def _write(self, token: str) -> None:
        host = socket.gethostname()
        lease = _Lease(folder=self._name, host=host, token=token, renewed=time.time())
        (draft := self._lease.with_name(f".lease.{host}")).write_text(lease.model_dump_json())
        draft.replace(self._lease)

    @property
    def _name(self) -> str:
        return ascii(os.path.realpath(self._folder))
