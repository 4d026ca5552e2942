"""Access to the sweep folder, which is the only record of a sweep."""

import json
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from tgsweep.data.dataset import Dataset
from tgsweep.errors import InputError, nearest
from tgsweep.evaluation.predictions import Predictions
from tgsweep.evaluation.protocol import EvalProtocol
from tgsweep.graph.truth import Truth
from tgsweep.models.plugins.source import ModelSource
from tgsweep.probes.catalog import Measurements, ProbeTask
from tgsweep.settings import digest
from tgsweep.store import parquet
from tgsweep.store.schema import FORMAT, REPORT, TABLES, Cell, Manifest, Record, RemoteJob

_MANIFEST, _REMOTE_JOB, _LOCK, _ESTIMATE = "sweep.json", "away.json", ".lock", ".estimate"
_OUTPUTS = (*(f"{table}.csv" for table in TABLES), REPORT, "tables/*.*", "figures/*.*")


class SweepFolder:
    """Reads and writes the files of one sweep. Every write is atomic."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()

    @classmethod
    def open(cls, path: Path) -> Self:
        if not (path / _MANIFEST).is_file():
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

    def remote_job(self) -> RemoteJob | None:
        return self._read(_REMOTE_JOB, RemoteJob) if (self.path / _REMOTE_JOB).exists() else None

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
        try:
            with FileLock(self.path / _LOCK, blocking=False):
                return False
        except OSError as error:  # a folder that cannot be written to has no writer here
            return isinstance(error, Timeout)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Locks the folder for one writer. The system frees the lock if that process dies."""
        lock = FileLock(self.path / _LOCK, timeout=0.3)  # `is_locked` may hold it for a moment
        try:
            ours = self.has_manifest() or (self.path / "cells").exists()
            if not ours and self.path.exists() and any(self.path.glob("[!.]*")):
                raise InputError(f"{self.path} holds other files; choose another --out")
            (self.path / "cells").mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout as error:
            raise InputError(f"another tgsweep is running in {self.path}") from error
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}") from error
        try:
            yield
        finally:
            (self.path / _ESTIMATE).unlink(missing_ok=True)
            lock.release()

    def write(self, name: str, content: bytes, beside_driver: bool = False) -> None:
        target = self.path / name
        draft = target.with_name(f".{target.name}.{os.getpid() if beside_driver else 'draft'}")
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

    def has_manifest(self) -> bool:
        return (self.path / _MANIFEST).exists()

    def manifest(self) -> Manifest:
        try:
            version = json.loads((self.path / _MANIFEST).read_bytes())["format"]
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{self.path / _MANIFEST} is damaged: {error}") from error
        if version not in range(1, FORMAT + 1):
            raise InputError(
                f"{self.path} has format {version}; upgrade tgsweep, which reads up to {FORMAT}"
            )
        return self._read(_MANIFEST, Manifest)

    def save_manifest(self, manifest: Manifest) -> Path | None:
        """Saves the manifest. If it replaces another config, returns where that is archived."""
        kept = None
        if self.has_manifest() and (earlier := self.manifest()).cells != manifest.cells:
            name = f"earlier/{digest(earlier.config)[:8]}/{earlier.name}.yaml"
            self.write(name, json.dumps(earlier.config, indent=1).encode())  # JSON is YAML
            kept = self.shown_path / name
            # Tables of the old config must not pass for the new one's if the sweep is cut short.
            for pattern in _OUTPUTS:
                for file in list(self.path.glob(pattern)):
                    moved = (self.path / name).parent / file.relative_to(self.path)
                    moved.parent.mkdir(exist_ok=True)
                    file.replace(moved)
        self._save(_MANIFEST, manifest)
        return kept

    def has_tables(self) -> bool:
        return (self.path / "results.csv").exists()

    def cell(self, key: str) -> Cell:
        return self._read(f"cells/{key}.json", Cell)

    def has_cell(self, key: str) -> bool:
        return (self.path / f"cells/{key}.json").exists()

    def save_cell(self, cell: Cell) -> None:
        self._save(f"cells/{cell.key}.json", cell)

    def record(self, trial: str) -> Record | None:
        name = f"trials/{trial}.json"
        return self._read(name, Record) if (self.path / name).exists() else None

    def save_record(self, record: Record) -> None:
        """Saves a trial's record. Save the files that the record refers to first."""
        self._save(f"trials/{record.spec.id}.json", record)

    def has_checkpoint(self, trial: str) -> bool:
        return (self.path / f"checkpoints/{trial}.pt").exists()

    def checkpoint(self, trial: str) -> bytes:
        return (self.path / f"checkpoints/{trial}.pt").read_bytes()

    def save_checkpoint(self, trial: str, checkpoint: bytes) -> None:
        self.write(f"checkpoints/{trial}.pt", checkpoint)

    def paused_checkpoint(self, trial: str) -> bytes | None:
        path = self.path / f"checkpoints/{trial}.paused.pt"
        return path.read_bytes() if path.exists() else None

    def save_paused_checkpoint(self, trial: str, checkpoint: bytes) -> None:
        self.write(f"checkpoints/{trial}.paused.pt", checkpoint)

    def drop_paused_checkpoint(self, trial: str) -> None:
        (self.path / f"checkpoints/{trial}.paused.pt").unlink(missing_ok=True)

    def has_predictions(self, trial: str, protocol: EvalProtocol | ProbeTask) -> bool:
        return (self.path / _predictions_name(trial, protocol)).exists()

    def predictions(self, trial: str, protocol: EvalProtocol) -> Predictions:
        return Predictions(**parquet.decode(self.path / _predictions_name(trial, protocol)))

    def measurements(self, trial: str, probe_task: ProbeTask) -> Measurements:
        return Measurements(**parquet.decode(self.path / _predictions_name(trial, probe_task)))

    def save_predictions(
        self, trial: str, protocol: EvalProtocol | ProbeTask, arrays: Predictions | Measurements
    ) -> None:
        self.write(_predictions_name(trial, protocol), parquet.encode(vars(arrays)))

    def dataset(self, checksum: str) -> Dataset:
        return parquet.decode_dataset(self.path / "data" / checksum)

    def truth(self, checksum: str) -> Truth | None:
        return parquet.decode_truth(self.path / "data" / checksum)

    def save_dataset(self, dataset: Dataset) -> None:
        """Stores a copy of the dataset, so that a sweep resumes on the data that it began with."""
        if not (self.path / "data" / dataset.checksum / "dataset.json").exists():
            for name, content in parquet.encode_dataset(dataset).items():
                self.write(f"data/{dataset.checksum}/{name}", content)

    def code(self, model: str) -> ModelSource:
        return self._read(f"models/{model}.json", ModelSource)

    def save_code(self, code: ModelSource) -> None:
        self._save(f"models/{code.id}.json", code)

    def _save(self, name: str, content: BaseModel) -> None:
        self.write(name, content.model_dump_json(indent=1).encode())

    def _read[Stored: BaseModel](self, name: str, schema: type[Stored]) -> Stored:
        try:
            return schema.model_validate_json((self.path / name).read_bytes())
        except (OSError, ValidationError) as error:
            problem = "is missing or damaged; delete it and launch the sweep again"
            raise InputError(f"{self.path / name} {problem}") from error


def _predictions_name(trial: str, protocol: EvalProtocol | ProbeTask) -> str:
    return f"predictions/{trial}/{protocol.key}.parquet"
