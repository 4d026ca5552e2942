"""The MLflow runs of a sweep: one for each trial, and a summary."""

import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import pandas as pd

from tgsweep.settings import digest
from tgsweep.store.contents import Contents
from tgsweep.store.schema import REPORT, Cell, Record, State

TRIAL, STAGE, SUMMARY = "tgsweep.trial", "stage", "summary"
# A metric's name leaves these out, as in `test.random.auroc` and `test.all.frozen.new_pair.mrr`.
_UNSAID = {
    "history": "online",
    "filter": "time-aware",
    "ties": "expected",
    "averaging": "event",
    "slice": "all",
}
_STATUS = {"failed": "FAILED", "pruned": "KILLED"}


class Run(NamedTuple):
    """The content of one MLflow run."""

    key: str  # a trial's id, or SUMMARY
    content: str  # a digest, which changes with what it says
    name: str
    started: int  # Unix time, in milliseconds
    ended: int
    status: str
    tags: dict[str, str]
    params: dict[str, str]
    metrics: dict[tuple[str, int], float]  # by name and step, in order of step
    files: tuple[Path, ...] = ()


def trial_run(
    record: Record,
    cell: Cell,
    state: State,
    selected: bool = False,
    final: Mapping[str, float] | None = None,
) -> Run:
    spec, ended = record.spec, round(record.finished * 1000)
    tags = {
        TRIAL: spec.id,
        "dataset": cell.dataset.name,
        "data_seed": cell.dataset.data_seed,
        "model": cell.model,
        "seed": spec.seed,
        STAGE: "test" if selected else "search",
        "probe": cell.case and cell.case.probe,
        "selected": selected,
        "state": state,
        "error": record.cause,
    }
    points: dict[tuple[str, int], float | None] = {
        (name, 0): each for name, each in (final or {}).items()
    }
    if training := record.training:
        for step, epoch in enumerate(training.curve, 1):
            points["epoch.loss", step] = epoch.loss
            points[f"epoch.val_{spec.validation.metric}", step] = epoch.validation
        points["validation", 0], points["best_epoch", 0] = training.validation, training.best_epoch
        points["train_steps", 0], points["train_seconds", 0] = training.steps, training.seconds
    params = spec.params | spec.model_dump(include={"model", "seed", "protocol"})
    seconds = record.training_usage.seconds if record.training_usage else 0
    seed = "" if spec.seed is None else f" seed {spec.seed}"
    return Run(
        spec.id,
        digest([tags, ended, final or {}]),
        f"{cell.model} on {cell.dataset.name}{seed} ({spec.id[:6]})"[-250:],
        ended - round(seconds * 1000),
        ended,
        _STATUS.get(state, "FINISHED"),
        {name: "" if value is None else str(value) for name, value in tags.items()},
        {name: str(value) for name, value in (params | {"data_checksum": spec.data}).items()},
        {
            (_allowed(name), step): value
            for (name, step), value in points.items()
            if value is not None
        },
    )


def finished_runs(
    contents: Contents, results: pd.DataFrame, measurements: pd.DataFrame
) -> Iterator[Run]:
    """The run of every trial, with its final metrics."""
    final: dict[str, dict[str, float]] = {}
    for row in results[~results["slice"].str.contains(":")].to_dict("records"):
        final.setdefault(row["trial"], {})[_result_name(row)] = row["value"]
    for row in measurements.to_dict("records"):
        phase = f"phase_{row['phase']}" if row["phase"] else ""
        name = ".".join(filter(None, ["probe", row["probe"], row["measure"], row["group"], phase]))
        final.setdefault(row["trial"], {})[name] = row["value"]
    for trial in {trial.id: trial for trial in reversed(contents.trials)}.values():
        if trial.record:
            yield trial_run(
                trial.record, trial.cell, trial.state, trial.selected, final.get(trial.id)
            )


def summary_run(contents: Contents, results: pd.DataFrame) -> Run:
    """The run that holds the report, and each model's mean test results."""
    rows = results[(results["split"] == "test") & (results["slice"] == "all")]
    values: dict[str, list[float]] = {}
    for row in rows[rows["metric"].isin(["mrr", "auroc", "ap"])].to_dict("records"):
        name = _allowed(f"{row['dataset']}.{row['model']}.{_result_name(row)}")
        values.setdefault(name, []).append(row["value"])
    files = tuple(
        contents.folder.path / name for name in (REPORT, "results.csv", "comparisons.csv")
    )
    means, now = {name: fmean(each) for name, each in values.items()}, round(time.time() * 1000)
    return Run(
        SUMMARY,
        digest([files[0].read_text("utf-8"), means]),
        SUMMARY,
        now,
        now,
        "FINISHED",
        {STAGE: SUMMARY},
        {"protocol": contents.manifest.config["protocol"]},
        {(name, 0): value for name, value in means.items()},
        files,
    )


def _result_name(row: Mapping[Any, Any]) -> str:
    said = [row[key] for key, usual in _UNSAID.items() if row[key] != usual]
    return ".".join([row["split"], row["negatives"], *said, row["metric"]])


def _allowed(metric: str) -> str:
    return re.sub(r"[^\w.-]", "_", metric.replace("@", "_at_"))[-250:].lstrip(".")
