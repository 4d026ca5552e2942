"""The report's sections on time and memory, learning curves, and the hyperparameter search."""

import json
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from tgsweep.reduce.leaderboards import Leaderboard
from tgsweep.reporting.figures import Axis, Figure
from tgsweep.reporting.report_data import ReportData, matching
from tgsweep.reporting.typeset import Table, distinct, metric_name
from tgsweep.settings import Scalar

_LEVELS = 4  # quantile bins for a numeric parameter with more values than this
_FEWEST_CONFIGURATIONS = 8  # for importances


def costs(report: ReportData, board: Leaderboard) -> Iterator[Table | Figure]:
    def own(table: pd.DataFrame) -> pd.DataFrame:
        return table[(table["dataset"] == board.dataset) & table["model"].isin(board.competitors)]

    trials, replays = own(report.tables.trials), own(report.tables.costs)
    replays = matching(replays, negatives=board.negatives, history=board.history)
    replays = replays[replays["filter"] == board.filter]
    means = trials[trials["selected"]].groupby("model")[["seconds", "peak_memory_mb"]].mean()
    means = means.join(replays.groupby("model")[["queries_per_second", "latency_p50_ms"]].mean())
    means = means.astype(float).reindex(board.competitors)
    metric = metric_name(board.metrics[0])
    points = means.assign(model=means.index, y=[board.score(model).mean for model in means.index])
    for name, column, x in (
        ("time", "seconds", Axis("seconds to train and validate a run", log=True)),
        ("memory", "peak_memory_mb", Axis("the worker's peak memory in training (MB)")),
    ):
        if points[column].notna().any():
            dots = points.assign(x=points[column]).reset_index(drop=True)
            drawn = partial(report.plotter.dots, dots, x, Axis(f"test {metric}"))
            caption = f"{metric} against {name} on {board.dataset}."
            yield Figure(report.file_name(name, board.dataset), caption, drawn)
    rows = [[model, *map(_format_cost, values)] for model, *values in means.itertuples()]
    yield Table(
        report.file_name("costs", board.dataset),
        f"Costs on {board.dataset}, as means over the selected runs. Memory is the whole worker's, "
        "with what earlier trials left there, and trials that share a device share its time.",
        ["model", "train (s)", "peak (MB)", "queries/s", "latency (ms)"],
        rows,
    )


def _format_cost(value: float) -> str:
    return "" if pd.isna(value) else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def curves(report: ReportData, board: Leaderboard) -> Iterator[Figure]:
    """Plots one run of each model, since a mean over runs would jump wherever one stops."""
    charted = report.charted(board)
    records = {
        run.cell.model: run.record
        for run in reversed(report.trials[board.dataset])
        if run.selected and run.record and run.cell.model in charted
    }
    epochs = pd.DataFrame(
        {"model": model, "x": number, **epoch.model_dump()}
        for model, record in records.items()
        for number, epoch in enumerate(record.training.curve if record.training else (), 1)
    )
    validation = f"validation {validation_metric(report, board.dataset)}"
    for name, label in (("validation", validation), ("loss", "training loss")):
        if len(epochs) and len(points := epochs.assign(y=epochs[name]).dropna(subset="y")):
            yield Figure(
                report.file_name(f"learning-{name}", board.dataset),
                f"The {label} by epoch on {board.dataset}, for the first run of each selected "
                "configuration.",
                partial(report.plotter.lines, points, Axis("epoch", whole=True), Axis(label)),
            )


def validation_metric(report: ReportData, dataset: str) -> str:
    records = (run.record for run in report.trials[dataset] if run.record)
    return " or ".join(distinct(metric_name(each.spec.validation.metric) for each in records))


def search(report: ReportData, board: Leaderboard) -> Iterator[Table | Figure]:
    """Shows the search on the first generation seed; each seed has a search of its own."""
    trials = report.trials[board.dataset]
    first = trials[0].cell.dataset
    records = [(run.id, run.record) for run in trials if run.record]
    values = {trial: record.validation for trial, record in records if not record.error}
    cells = {run.cell.key: run.cell for run in trials if run.cell.dataset == first}
    histories, chosen, importances = [], [], []
    for cell in cells.values():
        if cell.selected is None or not (params := cell.selected_params):
            continue
        seeds = [[values.get(trial) for trial in each.trials] for each in cell.configurations]
        means = pd.Series(np.array(seeds, float).mean(1))  # NaN unless all have finished
        if cell.model in report.charted(board):
            history = {"model": cell.model, "x": means.index + 1, "y": means}
            histories.append(pd.DataFrame(history).assign(line=means.cummax().ffill()))
        selected = ", ".join(f"{name} = {_format_param(value)}" for name, value in params.items())
        finished = f"{means.count():,} of {cell.planned:,}"
        chosen.append([cell.model, selected, f"{means[cell.selected]:.4f}", finished])
        tried = pd.DataFrame([each.params for each in cell.configurations])[means.notna()]
        if len(tried) >= _FEWEST_CONFIGURATIONS and means.nunique() > 1:
            shares = {name: importance(tried[name], means.dropna()) for name in params}
            ranked = sorted(shares, key=shares.__getitem__, reverse=True)
            ranking = ", ".join(f"{name} {shares[name]:.0%}" for name in ranked)
            importances.append([cell.model, ranking])

    metric = f"validation {validation_metric(report, board.dataset)}"
    if histories:
        points = pd.concat(histories, ignore_index=True)
        yield Figure(
            report.file_name("search", board.dataset),
            f"The search on {first.title}: each finished configuration's mean over seeds, and the "
            "best so far.",
            partial(report.plotter.dots, points, Axis("configuration", whole=True), Axis(metric)),
        )
    if chosen:
        caption = f"What the search selected on {first.title}."
        header = ["model", "selected", metric, "finished"]
        yield Table(report.file_name("selected", board.dataset), caption, header, chosen, names=2)
    if importances:
        caption = (
            f"Parameter importance on {first.title}: the share of the variance of {metric} between "
            "finished configurations that each explains alone (omega squared)."
        )
        name = report.file_name("importance", board.dataset)
        yield Table(name, caption, ["model", "importance"], importances, names=2)


def importance(parameter: "pd.Series[float]", values: "pd.Series[float]") -> float:
    """The share of variance that a parameter explains, as omega squared: near 0 without effect."""
    levels = parameter.astype(str)
    if levels.nunique() > _LEVELS and pd.api.types.is_numeric_dtype(parameter):
        levels = pd.qcut(parameter.rank(method="dense"), _LEVELS, duplicates="drop").astype(str)
    groups = values.groupby(levels.fillna(""))
    total = ((values - values.mean()) ** 2).sum()
    within = ((values - groups.transform("mean")) ** 2).sum()
    noise = within / max(1, len(values) - groups.ngroups)
    return max(0.0, (total - within - (groups.ngroups - 1) * noise) / (total + noise))


def _format_param(value: Scalar) -> str:
    return f"{value:.3g}" if isinstance(value, float) else json.dumps(value).strip('"')
