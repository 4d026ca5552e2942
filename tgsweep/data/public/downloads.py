"""Finding a known dataset's files on this machine, or downloading them into the cache."""

import hashlib
import io
import json
import logging
import os
import shutil
import tempfile
import zipfile
from pathlib import Path

import pyarrow as pa
from platformdirs import user_cache_path

from tgsweep.data.public.known import KNOWN, Known
from tgsweep.data.public.tgb import edge_lists
from tgsweep.data.tables.compressed import File, require_within_limit
from tgsweep.errors import InputError

DATA_FOLDER = "TGSWEEP_DATA"
_RECORD = "checksums.json"  # written for a download that has no published checksum
_TIMEOUT = 20  # seconds without an answer


def find(name: str) -> Path | None:
    """Look for the dataset in $TGSWEEP_DATA, then in the cache, then in the working folder."""
    known, given = KNOWN[name], os.environ.get(DATA_FOLDER)
    for root in [*([Path(given).expanduser()] if given else []), _cache(), Path()]:
        own = [each for each in root.glob("*") if each.name.lower().replace("_", "-") == name]
        for folder in [*own, *[root] * (len(known.files) == 1)]:
            files = _present(known, folder)
            if _is_archive(known) and folder != root and edge_lists(folder):
                return folder
            if all(files):
                return files[0] if len(files) == 1 else folder
    return None


def fetch(name: str) -> Path:
    """Find or download the dataset. Check it each time, so that a name always means one dataset."""
    known, path = KNOWN[name], find(name) or _download(name)
    try:
        if path.suffix == ".zip":
            path = _download(name, archive=path)
        _check(known, path if path.is_dir() else path.parent)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{path} is not the published {name}: {error}. Delete it, or give it as a `path`"
        ) from error
    return path


def _cache() -> Path:
    return user_cache_path("tgsweep")


def _is_archive(known: Known) -> bool:
    return any(file.endswith(".zip") for file in known.files)


def _present(known: Known, folder: Path) -> list[Path | None]:
    """The path of each of the dataset's files, gzipped or not, or None if it is missing."""
    stems = (file.removesuffix(".gz") for file in known.files)
    options = ((folder / stem, folder / f"{stem}.gz") for stem in stems)
    return [next(filter(Path.is_file, pair), None) for pair in options]


def _download(name: str, archive: Path | None = None) -> Path:
    """Download or unpack the dataset. Files enter the cache only once all have been checked."""
    import requests

    known, target = KNOWN[name], _cache() / name
    addresses, first = [f"{known.base}/{file}" for file in known.files], next(iter(known.files))
    try:
        target.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".draft") as scratch:
            draft = Path(scratch)
            for file, address in zip(known.files, addresses, strict=True) if not archive else ():
                logging.getLogger("tgsweep").warning("Downloading %s", address)
                with requests.get(address, stream=True, timeout=_TIMEOUT) as answer:
                    answer.raise_for_status()
                    with (draft / file).open("wb") as sink:
                        sink.writelines(answer.iter_content(2**20))
            if _is_archive(known):
                _unpack(archive or draft / first, draft)
            _check(known, draft)
            if None in known.files.values():
                record = {file.name: _sha256(file) for file in draft.iterdir()}
                (draft / _RECORD).write_text(json.dumps(record, indent=1))
            for each in sorted(draft.iterdir(), key=lambda file: "_edgelist" in file.name):
                each.replace(target / each.name)  # the edge list last: it marks a complete folder
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        cause = "no connection" if isinstance(error, requests.ConnectionError) else error
        raise InputError(
            f"cannot get {name} ({cause}). Fetch {', '.join(addresses)} yourself, into {target} "
            f"or into $TGSWEEP_DATA/{name}"
        ) from error
    return target if _is_archive(known) or len(known.files) > 1 else target / first


def _unpack(archive: Path, folder: Path) -> None:
    """Extract the data files by their base names, so that none lands outside the folder."""
    with zipfile.ZipFile(archive) as members:
        size = sum(member.file_size for member in members.infolist())
        require_within_limit(size, archive.stat().st_size)
        for member in members.infolist():
            name = Path(member.filename).name
            if name.endswith((".csv", ".pkl")) and not name.startswith("."):
                with members.open(member) as source, (folder / name).open("wb") as sink:
                    shutil.copyfileobj(source, sink)
    (folder / archive.name).unlink(missing_ok=True)
    if not edge_lists(folder):
        raise ValueError(f"{archive.name} holds no edge list")


def _check(known: Known, folder: Path) -> None:
    files = zip(_present(known, folder), known.files.values(), strict=True)
    expected = {file: checksum for file, checksum in files if file}
    if None in known.files.values() and (folder / _RECORD).is_file():
        record = json.loads((folder / _RECORD).read_bytes())
        expected = {folder / name: checksum for name, checksum in record.items()}
    for file, checksum in expected.items():
        if file.suffix == ".gz":
            File.at(file).count_lines()  # for the limit on unpacking
        if checksum and _sha256(file) != checksum:
            raise ValueError(f"the SHA-256 of {file.name} is not {checksum}")
        if known.lines and not checksum:
            with io.BufferedReader(pa.input_stream(file)) as text:
                if sum(1 for line in text if line.strip()) != known.lines:
                    raise ValueError(f"{file.name} does not have {known.lines:,} lines")


def _sha256(file: Path) -> str:
    with pa.input_stream(file) as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
