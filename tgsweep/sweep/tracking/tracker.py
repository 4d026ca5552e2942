"""Copies a sweep's runs to MLflow from a background thread."""

import os
import queue
import threading
import time
from collections.abc import Iterable

from tgsweep.store.schema import Cell, Record
from tgsweep.sweep.tracking.location import tracking_uri
from tgsweep.sweep.tracking.runs import Run, trial_run

_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # Its own retries take minutes, and may create a run twice. The tracker has retries of its own.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}
_FIRST_WAIT, _LONGEST_WAIT = 1.0, 60.0  # seconds between tries
_LAST_TRIES = 3  # in a row, once the sweep is over
_BATCH, _GATHERING = 200, 0.5  # runs written together, and the seconds that they may wait for that


class Tracker:
    """A queue of runs for MLflow. An outage delays the copy, but never the sweep."""

    def __init__(self, experiment: str) -> None:
        self._name = experiment
        self._queue: queue.SimpleQueue[Run | None] = queue.SimpleQueue()
        self._error: Exception | None = None
        self._over = threading.Event()
        for variable, value in _DEFAULTS.items():
            os.environ.setdefault(variable, value)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def log(self, record: Record, cell: Cell) -> None:
        self.send([trial_run(record, cell, "failed" if record.error else "done")])

    def send(self, runs: Iterable[Run]) -> None:
        for run in runs:
            self._queue.put(run)

    def stop(self) -> None:
        self._over.set()
        self._queue.put(None)

    def wait(self) -> Exception | None:
        """Waits until every run is copied, or returns the error that prevented that."""
        self.stop()
        self._thread.join()
        return self._error

    def _serve(self) -> None:
        batch, wait, last_tries = list[Run](), _FIRST_WAIT, 0
        while True:
            try:
                from tgsweep.sweep.tracking.experiment import Experiment  # slow, so in this thread

                # Read afresh after a failure, as a request whose answer was lost may have worked.
                experiment = Experiment(tracking_uri(), self._name)
                while batch := batch or self._next_batch():
                    experiment.write(batch)
                    batch, wait, last_tries = [], _FIRST_WAIT, 0
                self._error = None
                return
            except Exception as error:  # noqa: BLE001 - a store can fail in any way
                self._error, last_tries = error, last_tries + self._over.is_set()
            if last_tries >= _LAST_TRIES:
                return
            if self._over.wait(wait):
                time.sleep(_FIRST_WAIT / 2)
            wait = min(2 * wait, _LONGEST_WAIT)

    def _next_batch(self) -> list[Run]:
        """The next runs to write. It is empty once the sweep is over and none is left."""
        taken = [self._queue.get()]
        if self._queue.qsize() < _BATCH:
            self._over.wait(_GATHERING)
        taken += (self._queue.get() for _ in range(min(_BATCH, self._queue.qsize())))
        if None in taken:
            self._queue.put(None)
        return [run for run in taken if run]
