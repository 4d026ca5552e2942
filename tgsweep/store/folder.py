"""Access to the sweep folder, which is the only record of a sweep."""

import errno
import glob
import io
import json
import os
import shlex
import socket
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from tgsweep.data.dataset import Dataset
from tgsweep.errors import DamagedFileError, InputError, nearest
from tgsweep.evaluation.predictions import Predictions
from tgsweep.evaluation.protocol import EvalProtocol
from tgsweep.graph.truth import Truth
from tgsweep.models.plugins.source import ModelSource
from tgsweep.probes.catalog import Measurements, ProbeTask
from tgsweep.settings import digest
from tgsweep.store import checksums, parquet
from tgsweep.store.locking import FolderLock
from tgsweep.store.schema import FORMAT, REPORT, TABLES, Cell, Manifest, Record, RemoteJob

DAMAGED = "damaged"
_MANIFEST, _REMOTE_JOB, _ESTIMATE = "sweep.json", "away.json", ".estimate"
_OUTPUTS = (*(f"{table}.csv" for table in TABLES), REPORT, "tables/*.*", "figures/*.*")
_SCHEMAS: dict[str, type[BaseModel]] = {
    _MANIFEST: Manifest,
    _REMOTE_JOB: RemoteJob,
    "cells": Cell,
    "trials": Record,
    "models": ModelSource,
}


class SweepFolder:
    """Reads and writes the files of one sweep. Every write is atomic, and every read checked."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._lock = FolderLock(self.path)

    @classmethod
    def open(cls, path: Path) -> Self:
        if not cls(path)._is_ours():
            places = (path.parent, path, Path("sweeps"))
            others = {str(file.parent) for place in places for file in place.glob(f"*/{_MANIFEST}")}
            guess = nearest(path, sorted(others))
            hint = f"; did you mean {guess!r}?" if guess else ""
            raise InputError(f"{path} is not a sweep folder{hint}")
        return cls(path)

    @property
    def shown_path(self) -> Path:
        here = Path.cwd()
        return self.path.relative_to(here) if self.path.is_relative_to(here) else self.path

    @property
    def resume_command(self) -> str:
        address = ["--address", remote_job.cluster] if (remote_job := self.remote_job()) else []
        return shlex.join(["tgsweep", "resume", str(self.shown_path), *address])

    @property
    def launch_advice(self) -> str:
        out = shlex.quote(str(self.shown_path))
        return f"run its `tgsweep launch` again with --out {out}, which reuses finished trials"

    def remote_job(self) -> RemoteJob | None:
        return self.parse(_REMOTE_JOB) if self._has(_REMOTE_JOB) else None

    def save_remote_job(self, remote_job: RemoteJob | None) -> None:
        if remote_job:
            self._save(_REMOTE_JOB, remote_job)
        else:
            (self.path / _REMOTE_JOB).unlink()

    def seconds_left(self) -> float | None:
        """The running driver's latest estimate of the time left, if there is one."""
        with suppress(OSError, ValueError):
            return json.loads((self.path / _ESTIMATE).read_bytes())
        return None

    def save_seconds_left(self, seconds: float | None) -> None:
        self.write(_ESTIMATE, json.dumps(seconds).encode())

    def is_locked(self) -> bool:
        return self._lock.is_held()

    @contextmanager
    def writing(self, notify: Callable[[str], None] = lambda _: None) -> Iterator[None]:
        """Locks the folder for one writer, until that is done or dies."""
        with ExitStack() as stack:
            try:
                if not self._is_ours() and self.path.exists() and any(self.path.glob("[!.]*")):
                    raise InputError(f"{self.path} holds other files; choose another --out")
                (self.path / "cells").mkdir(parents=True, exist_ok=True)
                stack.enter_context(self._lock.held(notify))
            except OSError as error:
                raise InputError(f"cannot write to {self.path}: {error.strerror}") from error
            stack.callback((self.path / _ESTIMATE).unlink, missing_ok=True)
            yield

    def write(self, name: str, content: bytes, beside_driver: bool = False) -> None:
        if host := self._lock.lost_to:
            raise InputError(f"a tgsweep on {host} has taken {self.path} over, so this one stops")
        # No two nodes share a draft, and a driver overwrites those that a killed one left.
        target, writer = self.path / name, socket.gethostname() + f".{os.getpid()}" * beside_driver
        draft = target.with_name(f".{target.name}.{writer}")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        except OSError as error:
            draft.unlink(missing_ok=True)  # frees space on a full disk
            raise OSError(error.errno, f"cannot write {target}: {error.strerror}") from error

    def write_all(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            self.write(name, content)

    def names(self, pattern: str) -> list[str]:
        """The names that match a glob, but for drafts."""
        found = glob.glob(pattern, root_dir=self.path)
        return sorted(name.replace(os.sep, "/") for name in found)

    def set_aside(self, name: str) -> None:
        self._move(name, self._unused(f"{DAMAGED}/{name}"))

    def manifest(self) -> Manifest:
        return self.parse(_MANIFEST)

    def readable_manifest(self) -> Manifest | None:
        with suppress(DamagedFileError):
            return self.manifest()
        return None

    def save_manifest(self, manifest: Manifest) -> Path | None:
        """Saves the manifest. If it replaces another sweep's, returns where that is archived."""
        kept, earlier = None, self.readable_manifest()
        if earlier is None and self._has(_MANIFEST):
            self.set_aside(_MANIFEST)
        # Tables of the old config must not pass for the new one's if the sweep is cut short.
        if _reported(earlier) != _reported(manifest) if earlier else self.has_tables():
            kept = self.archive(earlier)
        self._save(_MANIFEST, manifest)
        return kept

    def archive(self, manifest: Manifest | None) -> Path:
        """Moves the tables and the report to a new folder in `earlier`, with their config."""
        place = self._unused(f"earlier/{digest(manifest.config)[:8] if manifest else 'unknown'}")
        if manifest:
            config = json.dumps(manifest.config, indent=1).encode()  # JSON is YAML
            self.write(f"{place}/{manifest.name}.yaml", config)
        for name in (name for pattern in _OUTPUTS for name in self.names(pattern)):
            self._move(name, f"{place}/{name}")
        return self.shown_path / place

    def has_tables(self) -> bool:
        return self._has("results.csv")

    def cell(self, key: str) -> Cell:
        return self.parse(f"cells/{key}.json")

    def has_cell(self, key: str) -> bool:
        return self._has(f"cells/{key}.json")

    def save_cell(self, cell: Cell) -> None:
        self._save(f"cells/{cell.key}.json", cell)

    def record(self, trial: str) -> Record | None:
        return self.parse(record_name(trial)) if self._has(record_name(trial)) else None

    def save_record(self, record: Record) -> None:
        """Saves a trial's record. Save the files that the record refers to first."""
        self._save(record_name(record.spec.id), record)

    def has_checkpoint(self, trial: str) -> bool:
        return self._has(checkpoint_name(trial))

    def checkpoint(self, trial: str) -> bytes:
        return self.parse(checkpoint_name(trial))

    def save_checkpoint(self, trial: str, checkpoint: bytes) -> None:
        self.write(checkpoint_name(trial), checksums.in_zip(checkpoint))

    def paused_checkpoint(self, trial: str) -> bytes | None:
        """None if it is missing or damaged, so that the training starts again."""
        with suppress(DamagedFileError):
            return self.parse(_paused_name(trial)) if self._has(_paused_name(trial)) else None
        return None

    def save_paused_checkpoint(self, trial: str, checkpoint: bytes) -> None:
        self.write(_paused_name(trial), checksums.in_zip(checkpoint))

    def drop_paused_checkpoint(self, trial: str) -> None:
        (self.path / _paused_name(trial)).unlink(missing_ok=True)

    def has_predictions(self, trial: str, protocol: EvalProtocol | ProbeTask) -> bool:
        return self._has(predictions_name(trial, protocol))

    def predictions(self, trial: str, protocol: EvalProtocol) -> Predictions:
        return self.parse(predictions_name(trial, protocol))

    def measurements(self, trial: str, probe_task: ProbeTask) -> Measurements:
        return self.parse(predictions_name(trial, probe_task))

    def save_predictions(
        self, trial: str, protocol: EvalProtocol | ProbeTask, arrays: Predictions | Measurements
    ) -> None:
        self.write(predictions_name(trial, protocol), parquet.encode(vars(arrays)))

    def has_dataset(self, checksum: str) -> bool:
        """Whether the dataset is stored, and whole."""
        with suppress(DamagedFileError):
            return self._has(f"data/{checksum}") and self.dataset(checksum) is not None
        return False

    def dataset(self, checksum: str) -> Dataset:
        place = f"data/{checksum}"
        files = {Path(name).name: self.parse(name) for name in self.names(f"{place}/*")}
        with suppress(LookupError, TypeError, ValueError):
            if (dataset := parquet.decode_dataset(files)).checksum == checksum:
                return dataset
        raise self.damage(place)

    def dataset_files(self, checksum: str) -> list[str]:
        names = [parquet.ABOUT]
        with suppress(DamagedFileError):
            names += self.parse(f"data/{checksum}/{parquet.ABOUT}").get("files", ())
        return [f"data/{checksum}/{name}" for name in names]

    def truth(self, checksum: str) -> Truth | None:
        name = f"data/{checksum}/{parquet.TRUTH}"
        return self.parse(name) if self._has(name) else None

    def save_dataset(self, dataset: Dataset) -> None:
        """Stores a copy of the dataset, so that a sweep resumes on the data that it began with."""
        if not self.has_dataset(dataset.checksum):
            for name, content in parquet.encode_dataset(dataset).items():
                self.write(f"data/{dataset.checksum}/{name}", content)

    def has_code(self, model: str) -> bool:
        return self._has(f"models/{model}.json")

    def code(self, model: str) -> ModelSource:
        return self.parse(f"models/{model}.json")

    def save_code(self, code: ModelSource) -> None:
        self._save(f"models/{code.id}.json", code)

    def parse(self, name: str) -> Any:
        """What a stored file holds. Raises `DamagedFileError` if it is missing or damaged."""
        content = self._bytes(name)
        if (verdict := checksums.matches(content)) is False:
            raise self.damage(name)
        try:
            return self._decode(name, content, checked=bool(verdict))
        except (InputError, MemoryError):
            raise
        except Exception as error:  # a decoder raises almost anything on damaged bytes
            raise self.damage(name) from error

    def damage(self, name: str) -> DamagedFileError:
        """The error for a file that is missing or damaged, with what mends it."""
        problem = "damaged" if self._has(name) else "missing"
        return DamagedFileError(f"{self.shown_path / name} is {problem}; {self.remedy(name)}")

    def remedy(self, name: str) -> str:
        if name == _REMOTE_JOB:
            return (
                "copy the sweep here from ~/tgsweep-jobs on the cluster's head if it is there, "
                "and delete this file"
            )
        manifest = None if name == _MANIFEST else self.readable_manifest()
        if manifest is None or (name.startswith("checkpoints/") and not manifest.is_current):
            return self.launch_advice
        if manifest.is_current or name.startswith(("data/", "models/")):
            return f"rebuild it with: {self.resume_command}"
        return (
            f"tgsweep {manifest.versions['tgsweep']} wrote it, so `{self.resume_command}` keeps "
            "the tables in earlier/, and retrains what has changed since as well"
        )

    def _decode(self, name: str, content: bytes, checked: bool) -> Any:
        kind = name.partition("/")[0]
        if name == _MANIFEST and (version := json.loads(content)["format"]) > FORMAT:
            raise InputError(
                f"{self.path} has format {version}; upgrade tgsweep, which reads up to {FORMAT}"
            )
        if schema := _SCHEMAS.get(kind):
            return schema.model_validate_json(checksums.without_json_key(content))
        if kind == "predictions":
            arrays = parquet.decode(content)
            return (Measurements if "/probe-" in name else Predictions)(**arrays)
        if name.endswith(".pt"):
            if not checked and zipfile.ZipFile(io.BytesIO(content)).testzip():
                raise self.damage(name)  # PyTorch does not check an archive's own checksums
            return content
        if name.endswith(parquet.TRUTH):
            return parquet.decode_truth(content)
        return parquet.decode(content) if name.endswith(".parquet") else json.loads(content)

    def _bytes(self, name: str, again: bool = True) -> bytes:
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError as error:
            raise self.damage(name) from error
        except OSError as error:
            if error.errno == errno.ESTALE and again:  # on NFS, another node has just replaced it
                return self._bytes(name, again=False)
            raise InputError(f"cannot read {self.shown_path / name}: {error.strerror}") from error

    def _save(self, name: str, content: BaseModel) -> None:
        self.write(name, checksums.in_json(content.model_dump_json(indent=1).encode()))

    def _is_ours(self) -> bool:
        return self._has(_MANIFEST) or self._has("cells")

    def _has(self, name: str) -> bool:
        return os.path.exists(f"{self.path}/{name}")

    def _unused(self, name: str) -> str:
        names = (name + f"-{number}" * (number > 1) for number in count(1))
        return next(each for each in names if not self._has(each))

    def _move(self, name: str, target: str) -> None:
        (self.path / target).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).replace(self.path / target)


def record_name(trial: str) -> str:
    return f"trials/{trial}.json"


def checkpoint_name(trial: str) -> str:
    return f"checkpoints/{trial}.pt"


def predictions_name(trial: str, protocol: EvalProtocol | ProbeTask) -> str:
    return f"predictions/{trial}/{protocol.key}.parquet"


def _paused_name(trial: str) -> str:
    return f"checkpoints/{trial}.paused.pt"


def _reported(manifest: Manifest) -> object:
    """All that a sweep's tables depend on."""
    return manifest.cells, manifest.datasets, manifest.config | {"resources": None}
