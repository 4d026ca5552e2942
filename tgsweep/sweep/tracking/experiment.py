"""An MLflow experiment, brought up to date with a sweep's runs."""

import logging
from collections.abc import Sequence

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from tgsweep.sweep.tracking.runs import STAGE, SUMMARY, TRIAL, Run

_CONTENT = "tgsweep.content"


class Experiment:
    """Writes runs through MLflow's client, and skips those that it holds unchanged."""

    def __init__(self, uri: str, name: str) -> None:
        logging.getLogger("mlflow").setLevel(logging.WARNING)
        self._client = MlflowClient(uri)
        while (found := self._client.get_experiment_by_name(name)) is not None:
            if found.lifecycle_stage == "active":
                break
            name += "+"  # a deleted experiment keeps its name
        kind = {"mlflow.experimentKind": "custom_model_development"}  # opens on runs, not traces
        self._id = found.experiment_id if found else self._client.create_experiment(name, tags=kind)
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
        for run in {run.key: run for run in runs}.values():  # the latest of each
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
