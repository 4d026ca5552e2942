"""A dataset's results by slice, protocol and time, with their significance and calibration."""

from collections.abc import Iterator
from functools import partial
from string import ascii_uppercase
from typing import Any

import numpy as np
import pandas as pd

from tgsweep.evaluation.metrics import measure
from tgsweep.evaluation.protocol import EvalProtocol
from tgsweep.evaluation.slices import THIN, time_buckets
from tgsweep.reduce.leaderboards import Leaderboard
from tgsweep.reduce.significance import ALPHA, format_p
from tgsweep.reporting.figures import Axis, Figure
from tgsweep.reporting.report_data import ReportData, matching
from tgsweep.reporting.typeset import Table, metric_name

_BUCKETS, _GENERATED_BUCKETS = 6, 15  # in each split
_FULL_MATRIX = 8  # models, beyond which a matrix has no room for its p-values


def slices(report: ReportData, board: Leaderboard) -> Table:
    metric, bold = board.metrics[0], set[tuple[int, int]]()
    rows = [[model] for model in board.models]
    for column, name in enumerate(board.counts, 1):
        scores = {model: board.scores.get((metric, name, model)) for model in board.models}
        means = {model: score.mean for model, score in scores.items() if score}
        rivals = {model: means[model] for model in board.competitors if model in means}
        for row, model in enumerate(board.models):
            rows[row].append(f"{means[model]:.4f}" if model in means else "")
            if model in rivals and rivals[model] == max(rivals.values()):
                bold.add((row, column))
    counts = [f"{count:,}" + " (thin)" * (count < THIN) for count in board.counts.values()]
    caption = (
        f"{metric_name(metric)} on {board.dataset} by kind of query, {board.protocol}. A pair "
        "recurs, and a node is new, with respect to the training split."
    )
    if "never_seen" in board.counts:
        caption += (
            " A pair is never seen if no event before the query, in any split, has that source and "
            "that destination."
        )
    header = ["model", *(name.replace("_", " ") for name in board.counts)]
    rows.append(["queries", *counts])
    return Table(report.board_name("slices", board), caption, header, rows, bold)


def protocols(report: ReportData, boards: list[Leaderboard]) -> Iterator[Table | Figure]:
    """Compares rankings across the protocols that have the same models, so that ranks compare."""
    models = boards[0].competitors
    boards = [each for each in boards if set(each.competitors) == set(models)]
    if len(boards) < 2 or len(models) < 2:
        return
    lettered = dict(zip(ascii_uppercase, boards, strict=False))
    columns = {key: [each.score(model).mean for model in models] for key, each in lettered.items()}
    means = pd.DataFrame(columns, index=models)
    ranks, dataset = means.rank(ascending=False, method="min"), boards[0].dataset
    key = "; ".join(
        f"{letter}: {metric_name(each.metrics[0])} {each.protocol}"
        for letter, each in lettered.items()
    )
    caption = f"How the ranking on {dataset} changes with the protocol. {key}."
    name = report.file_name("protocols", dataset)
    cells = means.map("{:.4f}".format) + ranks.map(" ({:.0f})".format)
    rows = [list(row) for row in cells.itertuples()]
    first = {(int(row), int(column) + 1) for row, column in np.argwhere(ranks.to_numpy() == 1)}
    yield Table(name, caption, ["model", *lettered], rows, first)
    drawn = partial(report.plotter.ranks, means.rank(ascending=False, method="first"))
    yield Figure(name, f"{caption} Equal values keep the order of A.", drawn)


def significance(report: ReportData, board: Leaderboard) -> Iterator[Table]:
    if len(models := board.competitors) < 2:
        return
    rows, tones = [], {}
    for row, model in enumerate(models):
        rows.append([model, str(row + 1)])
        for column, other in enumerate(models):
            test, sign = board.tests.get((model, other)), ""
            if board.differ(model, other):
                sign = "+" if row < column else "\N{MINUS SIGN}"
                tones[row, column + 2] = "good" if row < column else "bad"
            wide = f"{sign} {format_p(test['p_adjusted'])}".strip() if test else ""
            rows[-1].append(wide if len(models) <= _FULL_MATRIX else sign or "·" * bool(test))
    caption = (
        f"Pairwise permutation tests of {metric_name(board.metrics[0])} on {board.dataset}"
        + ", as Holm-adjusted p" * (len(models) <= _FULL_MATRIX)
        + f". + and \N{MINUS SIGN}: the row is significantly better or worse than "
        f"the column (adjusted p ≤ {ALPHA})."
    )
    header = ["model", "no.", *(str(place + 1) for place in range(len(models)))]
    yield Table(report.board_name("significance", board), caption, header, rows, tones=tones)


def over_time(report: ReportData, board: Leaderboard) -> Iterator[Figure]:
    contents, config = report.contents, report.tables.evaluation
    entries = [each for each in contents.manifest.datasets if each.name == board.dataset]
    source = contents.manifest.source(board.dataset)
    buckets = _GENERATED_BUCKETS if "regime" in source else _BUCKETS
    metric: Any = board.metrics[0]
    ties, charted = config.ties_for(entries[0].official)[0], report.charted(board)
    rows = []
    for run in report.trials[board.dataset]:
        for protocol in run.cell.protocols if run.selected and run.cell.model in charted else ():
            assert isinstance(protocol, EvalProtocol)
            setting = (protocol.negatives.label, protocol.history, protocol.filter)
            on_board = setting == (board.negatives, board.history, board.filter)
            if on_board and contents.runs(run.cell, protocol):
                if not len(found := contents.folder.predictions(run.id, protocol).contested()):
                    continue
                for place, part in enumerate(map(found.select, time_buckets(found.time, buckets))):
                    value = measure(part, metric, ties, config.averaging[0])
                    time = part.time.mean() / run.cell.dataset.ticks_per_unit
                    rows.append((run.cell.model, f"{protocol.split} {place}", time, value))
    points = pd.DataFrame(rows, columns=["model", "bucket", "x", "y"]).astype({"y": float})
    points["x"] = points.groupby("bucket")["x"].transform("mean")  # over generation seeds

    novelty = report.tables.novelty
    novelty = novelty[novelty["dataset"] == board.dataset].astype({"time": float})
    turn = novelty.groupby(["data_seed", "split"], dropna=False).cumcount()
    novelty = novelty.assign(time=novelty.groupby(["split", turn])["time"].transform("mean"))
    starts = novelty.groupby("split")["time"].min()
    marks = {"val": starts["val"], "test": starts["test"], **report.shift_marks(board.dataset)}
    dated = contents.manifest.dated(board.dataset)
    x = Axis("time", dated=dated)
    if dated:
        years = pd.to_datetime(novelty["time"].agg(["min", "max"]), unit="s").dt.year.unique()
        x = x._replace(label=f"time (UTC), in data from {' to '.join(map(str, years))}")
    draw = partial(report.plotter.lines, x=x, marks=marks)
    yield Figure(
        report.board_name("over-time", board),
        f"{metric_name(metric)} over validation and test on {board.dataset}: the mean over runs, "
        "in stretches of about equally many queries.",
        partial(draw, points, y=Axis(metric_name(metric))),
    )
    kinds = {"of distinct pairs": "new_by_pairs", "of events": "new_by_events"}
    shares = [
        pd.DataFrame({"model": name, "x": novelty["time"], "y": novelty[column]})
        for name, column in kinds.items()
    ]
    yield Figure(
        report.file_name("new-pairs", board.dataset),
        f"The share of pairs on {board.dataset} that no earlier timestamp holds. Memory alone "
        "cannot predict those.",
        partial(draw, pd.concat(shares, ignore_index=True), y=Axis("new pairs")),
    )


def calibration(report: ReportData, boards: list[Leaderboard]) -> Iterator[Table | Figure]:
    """Shows calibration under the first protocol with sampled negatives."""
    table = matching(report.tables.calibration, prior="sampled")
    for board in boards:
        rows = matching(table, dataset=board.dataset, negatives=board.negatives)
        if len(rows := rows[(rows["history"] == board.history) & rows["model"].isin(board.models)]):
            break
    else:
        return
    rows = rows.astype({"pairs": float})
    pairs = rows["pairs"]
    weighted = rows[["predicted", "observed"]].mul(pairs, axis=0).assign(pairs=pairs)
    bins = weighted.groupby([rows["model"], rows["low"]]).sum().reset_index()
    bins = bins[bins["model"].isin(report.charted(board))]
    points = bins.assign(x=bins["predicted"] / bins["pairs"], y=bins["observed"] / bins["pairs"])
    ideal = pd.DataFrame({"model": "perfect calibration", "x": [0, 1], "y": [0, 1]})
    name = report.board_name("calibration", board)
    axes = Axis("predicted probability"), Axis("share that is true")
    yield Figure(
        name,
        f"Test calibration on {board.dataset} {board.protocol}, with all runs pooled. "
        "It describes this sampled mix of true and false pairs, not a deployment's.",
        partial(report.plotter.lines, pd.concat([points, ideal], ignore_index=True), *axes),
    )
    brier = rows.drop_duplicates(["model", "trial"]).groupby("model")["brier"].mean().sort_values()
    caption = f"Brier score on {board.dataset} {board.protocol}; lower is better."
    cells = [[str(model), f"{value:.4f}"] for model, value in brier.items()]
    yield Table(name, caption, ["model", "Brier"], cells, {(0, 1)})
