"""The report's leaderboards, each with a summary in words."""

import math
from collections.abc import Iterator
from functools import partial

from tgsweep.reduce.leaderboards import Leaderboard, Score
from tgsweep.reduce.significance import ALPHA, format_p
from tgsweep.reporting.figures import Axis, Figure
from tgsweep.reporting.report_data import CHARTED_DATASETS, Group, Part, ReportData, Text
from tgsweep.reporting.typeset import Table, listed, metric_name

_OPEN_ROWS = 60  # with more rows than this in all, only the first dataset starts unfolded
_DAGGER = f"† marks a significant gap to it (permutation test, Holm-adjusted p ≤ {ALPHA})."


def leaderboards(report: ReportData) -> Iterator[Part]:
    if len(report.boards) > 1:
        yield _overview(report)
    rows = sum(len(own[0].models) for own in report.boards.values())
    for place, (dataset, (main, *others)) in enumerate(report.boards.items()):
        parts: list[Part] = [Text(_verdict(report, main), "lead"), _leaderboard(report, main)]
        if place < CHARTED_DATASETS:
            metric = metric_name(main.metrics[0])
            drawn = partial(report.plotter.strips, main.runs, Axis(f"test {metric}"))
            caption = f"Each run's {metric} on {dataset}."
            parts.append(Figure(report.board_name("runs", main), caption, drawn))
        for board in others:
            more: list[Part] = [Text(_verdict(report, board)), _leaderboard(report, board)]
            title = board.protocol
            parts.append(Group(title[0].upper() + title[1:], more, folded=True))
        yield Group(dataset, parts, folded=place > 0 and rows > _OPEN_ROWS)


def _formatted(score: Score) -> str:
    return f"{score.mean:.4f}" + ("" if math.isnan(score.sd) else f" ± {score.sd:.4f}")


def _verdict(report: ReportData, board: Leaderboard) -> str:
    if not board.competitors:
        return "Only the oracle has results here."
    (leader, *rest), metric = board.competitors, metric_name(board.metrics[0])
    best = board.score(leader).mean
    if not rest:
        return f"{leader} is the only model here, with {metric} {best:.4f}."
    text = f"{leader} leads with {metric} {best:.4f}"
    text += f", {board.shares[leader]:.1%} of the oracle's." if leader in board.shares else "."
    behind = [model for model in rest if board.differ(leader, model)]
    close = [model for model in rest if model not in behind]
    if not behind:
        untestable = all((board.against_leader(model) or {}).get("too_few") for model in rest)
        reason = ": there are too few runs or queries for any to be" * untestable
        text += f" No gap to it is significant{reason}."
    elif close:
        text += f" It is significantly ahead of {listed(behind, 4)}, but not of {listed(close, 4)}."
    else:
        text += f" It is significantly ahead of {listed(behind, 4)}."
    if (heuristic := report.strongest_heuristic(board)) == leader:
        text += " It is a heuristic, with nothing trained."
    elif heuristic:
        text += f" The strongest heuristic, {heuristic}, has {board.score(heuristic).mean:.4f}."
    return text


def _mark(board: Leaderboard, model: str) -> str:
    return "†" * any(board.differ(leader, model) for leader in board.competitors[:1])


def _summary(board: Leaderboard, model: str) -> str:
    return f"{board.score(model).mean:.4f} ({board.intervals[model]}){_mark(board, model)}"


def _is_best(board: Leaderboard, metric: str, model: str) -> bool:
    means = {each: board.scores[metric, "all", each].mean for each in board.competitors}
    return model in means and means[model] == max(means.values())


def _leaderboard(report: ReportData, board: Leaderboard) -> Table:
    header = ["model", metric_name(board.metrics[0]), "95% interval", "gap to best", "p"]
    header += ["of oracle"] * bool(board.shares)
    others = range(len(header), len(header) + len(board.metrics) - 1)
    rows, bold = [], set()
    for place, model in enumerate(board.models):
        test = board.against_leader(model)
        lead = _formatted(board.score(model)) + _mark(board, model)
        p = format_p(test["p_adjusted"]) if test else ""
        share = [f"{board.shares[model]:.1%}"] if board.shares else []
        rest = [_formatted(board.scores[metric, "all", model]) for metric in board.metrics[1:]]
        intervals = [str(board.intervals[model]), str(board.gap(model) or "")]
        rows.append([model, lead, *intervals, p, *share, *rest, str(board.score(model).runs)])
        columns = zip([1, *others], board.metrics, strict=True)
        bold |= {(place, column) for column, metric in columns if _is_best(board, metric, model)}
    caption = (
        f"{board.dataset}, {board.counts['all']:,} test queries {board.protocol}. "
        f"Mean ± s.d. over runs. The best is bold, and {_DAGGER} The interval and the gap's "
        "(95%, unadjusted) count the noise of both the seeds and the test period."
    )
    caption = " ".join([caption, *board.limits()])
    caption += " The oracle is a reference, not a competitor." * bool(board.shares)
    if board.left_out:
        caption += f" Not finished on every generation seed: {listed(board.left_out)}."
    header += [*map(metric_name, board.metrics[1:]), "runs"]
    return Table(report.board_name("leaderboard", board), caption, header, rows, bold)


def _overview(report: ReportData) -> Table:
    mains = [own[0] for own in report.boards.values() if own[0].competitors]
    models = [each for each in report.contents.models if any(each in main.models for main in mains)]
    rows = [
        [model, *(_summary(main, model) if model in main.models else "" for main in mains)]
        for model in models
    ]
    bold = {
        (row, column)
        for row, model in enumerate(models)
        for column, main in enumerate(mains, 1)
        if _is_best(main, main.metrics[0], model)
    }
    protocols: dict[str, list[str]] = {}
    for main in mains:
        protocol = f"{metric_name(main.metrics[0])} {main.protocol}"
        protocols.setdefault(protocol, []).append(main.dataset)
    said = (name + f" ({', '.join(own)})" * (len(protocols) > 1) for name, own in protocols.items())
    caption = f"Test {'; '.join(said)}. Mean (95% interval). The best is bold, and {_DAGGER}"
    if any(test["too_few"] for main in mains for test in main.tests.values()):
        caption += " Some pairs cannot be significant, whatever their gap."
    return Table("overview", caption, ["model", *(main.dataset for main in mains)], rows, bold)
