"""Reaching a head through the REST API of its job server alone, as on Kubernetes.

Ray's own client sets no timeout, and lets `RAY_ADDRESS` override the address that it is given. The
API has no file transfer, so a folder goes up as the working directories of short jobs, and comes
down as a file among the head's logs.
"""

import io
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from tgsweep.errors import ClusterError, InputError, one_line
from tgsweep.sweep.launchers.remote import LOCAL_FILES, UNFINISHED

PART_BYTES = 64 * 2**20  # the server takes up to 100 MiB in a request
RETRY = Retry(5, backoff_factor=1, status_forcelist=(502, 503, 504))  # half a minute; never a POST
_TIMEOUT_SECONDS = 60  # of silence
_SECONDS_BETWEEN_LOOKS = 0.5


class JobServer:
    """A `Head` at a URL such as http://host:8265."""

    def __init__(self, url: str) -> None:
        self.address, self._session = url.rstrip("/"), requests.Session()
        self._session.headers.update(_token_header())
        try:
            self._request("GET", "version").json()["ray_version"]
        except (ClusterError, ValueError, LookupError, TypeError) as error:
            raise InputError(f"no Ray job server can be used at {url}: {error}") from error
        self._session.mount(self.address, HTTPAdapter(max_retries=RETRY))

    def status(self, job: str) -> str:
        answer = self._request("GET", f"jobs/{job}", may_be_missing=True)
        return answer.json()["status"] if answer.ok else ""

    def submit(self, job: str, command: str, **runtime_env: str) -> None:
        body = {"submission_id": job, "entrypoint": command, "runtime_env": runtime_env}
        self._request("POST", "jobs/", json=body)

    def log(self, job: str) -> Iterator[str]:
        """The whole lines so far, after a pause."""
        time.sleep(4 * _SECONDS_BETWEEN_LOOKS)
        yield from self._output(job).split("\n")[:-1]

    def run(self, command: str, **runtime_env: str) -> list[str]:
        self.submit(job := f"tgsweep-step-{secrets.token_hex(6)}", command, **runtime_env)
        while (status := self.status(job)) in UNFINISHED:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        lines = self._output(job).splitlines()
        self._request("DELETE", f"jobs/{job}", may_be_missing=True)
        if status != "SUCCEEDED":
            raise ClusterError(f"`{command}` failed on the head: {' '.join(lines[-3:])}")
        return lines

    def send(self, source: Path, target: Path) -> None:
        with TemporaryFile(dir=source) as archive:
            _zip(source, archive)
            size, whole = archive.tell(), f"~/{target}.zip"
            archive.seek(0)
            for part in iter(partial(archive.read, PART_BYTES), b""):
                first, last = archive.tell() == len(part), archive.tell() == size
                command = f"mkdir -p ~/{target} && cat part {'>' if first else '>>'} {whole}"
                unpack = f" && python -m zipfile -e {whole} ~/{target} && rm {whole}"
                self.run(command + unpack * last, working_dir=self._upload(part))

    def fetch(self, source: Path, target: Path) -> None:
        name = f"{source.parent.name}.zip"
        said = self.run(f"python -m {__name__} ~/{source} {name}")
        [node] = [line.split()[0] for line in said if line.endswith(f" offers {name}")]
        query = {"node_id": node, "filename": name, "lines": -1}
        with TemporaryFile(dir=target) as archive, self._explained():
            with self._request("GET", "v0/logs/file", params=query, stream=True) as answer:
                archive.writelines(answer.iter_content(2**20))
            with ZipFile(archive) as files:
                files.extractall(target)

    def _upload(self, part: bytes) -> str:
        package, name = io.BytesIO(), f"_ray_pkg_{secrets.token_hex(8)}.zip"
        with ZipFile(package, "w") as files:
            files.writestr("part", part)
        self._request("PUT", f"packages/gcs/{name}", data=package.getvalue())
        return f"gcs://{name}"

    def _output(self, job: str) -> str:
        return self._request("GET", f"jobs/{job}/logs").json()["logs"]

    def _request(
        self, method: str, path: str, may_be_missing: bool = False, **options: Any
    ) -> requests.Response:
        url = f"{self.address}/api/{path}"
        with self._explained():
            answer = self._session.request(method, url, timeout=_TIMEOUT_SECONDS, **options)
        if answer.status_code in (401, 403):
            raise ClusterError("the head wants its token; set RAY_AUTH_TOKEN to it")
        if not (answer.ok or (may_be_missing and answer.status_code == 404)):
            detail = " ".join(answer.text.split())[-200:]
            raise ClusterError(f"{url} answered {answer.status_code}: {detail}")
        return answer

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (requests.RequestException, BadZipFile) as error:
            cause = type(error).__name__
            raise ClusterError(f"the connection to {self.address} failed ({cause})") from error


def _token_header() -> dict[str, str]:
    """The token from where Ray looks for one. It is empty if there is none."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]
    from ray.exceptions import AuthenticationError

    try:
        return AuthenticationTokenLoader.instance().get_token_for_http_header()
    except AuthenticationError as error:
        raise InputError(one_line(error)) from error


def _zip(folder: Path, archive: IO[bytes]) -> None:
    with ZipFile(archive, "w", strict_timestamps=False) as files:
        for path in folder.rglob("*"):
            if not any(map(path.match, LOCAL_FILES)):
                files.write(path, path.relative_to(folder))


def _offer(folder: Path, name: str) -> None:
    """Runs on the head. Packs the folder beside itself, and links to that from Ray's logs."""
    import ray

    with (path := folder.with_name(name)).open("wb") as archive:
        _zip(folder, archive)
    with ray.init("auto", configure_logging=False) as session:
        link = Path(session["session_dir"], "logs", name)
        link.unlink(missing_ok=True)
        link.symlink_to(path)
        print(session["node_id"], "offers", name)


if __name__ == "__main__":
    _offer(Path(sys.argv[1]), sys.argv[2])
