"""An MLflow experiment, brought up to date with a sweep's runs."""

import logging
import math
from collections.abc import Sequence
from typing import Any
from uuid import uuid4

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from tgsweep.sweep.tracking.runs import STAGE, SUMMARY, TRIAL, Run

_CONTENT = "tgsweep.content"


class Experiment:
    def __init__(self, uri: str, name: str, in_bulk: bool) -> None:
        """`in_bulk` lets new runs into an SQLite store in one transaction."""
        logging.getLogger("mlflow").setLevel(logging.WARNING)
        self._client = MlflowClient(uri)
        self._in_bulk = in_bulk and uri.startswith("sqlite:")
        while (found := self._client.get_experiment_by_name(name)) is not None:
            if found.lifecycle_stage == "active":
                break
            name += "+"  # a deleted experiment keeps its name
        kind = {"mlflow.experimentKind": "custom_model_development"}  # opens on runs, not traces
        self._id = found.experiment_id if found else self._client.create_experiment(name, tags=kind)
        self._artifacts = self._client.get_experiment(self._id).artifact_location
        self._logged: dict[str, tuple[str, str | None]] = {}  # by key: run id, content
        token = None
        while True:
            page = self._client.search_runs([self._id], max_results=1000, page_token=token)
            for run in page:
                # A run that is still running was cut short, whatever its tags say.
                tags = run.data.tags
                content = tags.get(_CONTENT) if run.info.status != "RUNNING" else None
                self._logged[tags.get(TRIAL) or tags.get(STAGE, "")] = run.info.run_id, content
            if not (token := page.token):
                break

    def write(self, runs: Sequence[Run]) -> None:
        latest = {run.key: run for run in runs}.values()
        if self._in_bulk:
            self._insert([run for run in latest if run.key not in self._logged and _is_plain(run)])
        for run in latest:
            self._update(run)

    def _update(self, run: Run) -> None:
        known, content = self._logged.get(run.key, (None, None))
        if content == run.content:
            return
        if known and run.key == SUMMARY:  # its old metrics could not be taken back
            self._client.delete_run(known)
            known = None
        if known is None:
            known = self._client.create_run(self._id, run.started, run.tags, run.name).info.run_id
        elif content is not None:  # so that a rewrite that is cut short shows as such
            self._client.update_run(known, "RUNNING")
        self._client.log_batch(
            known,
            [Metric(name, value, run.ended, step) for (name, step), value in run.metrics.items()],
            [Param(*each) for each in run.params.items()],
            [RunTag(*each) for each in (run.tags | {_CONTENT: run.content}).items()],
        )
        for file in run.files:
            self._client.log_artifact(known, str(file))
        self._client.set_terminated(known, run.status, run.ended)
        self._logged[run.key] = known, run.content

    def _insert(self, runs: list[Run]) -> None:
        """The rows that `_update` would make. The client takes seven transactions and about 30 ms
        for a run, which is more than a short trial does."""
        from mlflow.store.tracking.dbmodels import models

        tables = (
            models.SqlRun,
            models.SqlTag,
            models.SqlParam,
            models.SqlMetric,
            models.SqlLatestMetric,
        )
        rows: list[list[dict[str, Any]]] = [[] for _ in tables]
        ids = [uuid4().hex for _ in runs]
        for run, fresh in zip(runs, ids, strict=True):
            about = {
                "name": run.name,
                "experiment_id": int(self._id),
                "user_id": "unknown",
                "status": run.status,
                "start_time": run.started,
                "end_time": run.ended,
                "artifact_uri": f"{self._artifacts}/{fresh}/artifacts",
            }
            tags = run.tags | {_CONTENT: run.content, "mlflow.runName": run.name}
            points = [
                {"key": name, "value": value, "timestamp": run.ended, "step": step}
                for (name, step), value in run.metrics.items()
            ]
            pairs = (
                [{"key": k, "value": v} for k, v in each.items()] for each in (tags, run.params)
            )
            own: list[Any] = [
                [about],
                *pairs,
                points,
                {each["key"]: each for each in points}.values(),
            ]
            for table, added in zip(rows, own, strict=True):
                table += (row | {"run_uuid": fresh} for row in added)
        store: Any = self._client._tracking_client.store
        with store.ManagedSessionMaker(read_only=False) as session:
            for model, table in zip(tables, rows, strict=True):
                session.bulk_insert_mappings(model, table)
        self._logged |= {
            run.key: (fresh, run.content) for run, fresh in zip(runs, ids, strict=True)
        }


def _is_plain(run: Run) -> bool:
    """Whether the client would store it as it is."""
    return not run.files and all(map(math.isfinite, run.metrics.values()))
