"""Prints the results that a sweep ends with: leaderboards and the probes' scorecard."""

import pandas as pd

from tgsweep.cli.console import console, say
from tgsweep.cli.summary import plain_table, print_outdated
from tgsweep.evaluation.slices import THIN
from tgsweep.reduce.leaderboards import Leaderboard, boards, unranked
from tgsweep.reduce.scorecard import caption_of, notes_on, verdicts
from tgsweep.reduce.significance import ALPHA, format_p
from tgsweep.reduce.tables import Tables
from tgsweep.store.contents import Contents
from tgsweep.store.schema import REPORT
from tgsweep.sweep.tracking.location import how_to_browse

_MODELS_ACROSS = 4  # in one table of the scorecard


def print_leaderboards(contents: Contents, tables: Tables, tracked: bool = False) -> None:
    _print_selections(contents)
    for board in (shown := list(boards(contents, tables))):
        conditions = ", ".join(board.conditions)
        say(f"\n{board.dataset}, test, negatives: {board.negatives} ({conditions})", "bold")
        if board.models:
            _print_board(board)
        if left_out := ", ".join(board.left_out):
            say(f"Left out, for lack of results on some of the datasets: {left_out}")
    if shown:
        say(
            "\n± is the s.d. over runs. The 95% intervals, of a score and of its gap to the top "
            "model, count the noise of both the seeds and the test period. p: permutation test of "
            f"that gap, Holm-adjusted; * p ≤ {ALPHA}."
        )
    for sentence in unranked(contents, tables):
        say(sentence, "yellow")
    if not tables.scorecard.empty:
        _print_scorecard(tables.scorecard)
    print_outdated(contents)
    report = contents.folder.shown_path / REPORT
    say(f"Open {report}; its tables are beside it.")
    if tracked:
        say(how_to_browse())


def _print_scorecard(scorecard: pd.DataFrame) -> None:
    cells = verdicts(scorecard)
    say(f"\n{caption_of(scorecard)}", "bold")
    for start in range(0, cells.shape[1], _MODELS_ACROSS):
        shown = cells.iloc[:, start : start + _MODELS_ACROSS]
        table = plain_table("probe", *shown.columns)
        for probe, *row in shown.itertuples():
            if any(row):
                table.add_row(probe, *row)
        console.print(table, "", sep="\n")
    for note in notes_on(scorecard):
        say(note)


def _print_selections(contents: Contents) -> None:
    for cell in contents.cells:
        if not cell.case and (params := cell.selected_params):
            chosen = ", ".join(
                f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
                for name, value in params.items()
            )
            say(f"Selected on validation for {cell.model} on {cell.dataset.title}: {chosen}")
    dense = [f"{cell.model} on {cell.dataset.title}" for cell in contents.cells if cell.too_dense]
    if dense:
        say(
            f"Not ranked against all nodes, which would take long: {', '.join(dense)}. "
            "Add --set evaluation.max_dense_pairs=null to do so; nothing is retrained."
        )


def _print_board(board: Leaderboard) -> None:
    lead, *others = board.metrics
    header = ["model", f"{lead}\nn={_count(board, 'all')}", "95% interval", "gap to top", "p"]
    table = plain_table(*header, *["of oracle"] * bool(board.shares))
    slices = [name for name in board.counts if name != "all"]
    header = [f"{name.replace('_pair', '')}\nn={_count(board, name)}" for name in slices]
    details = plain_table(f"{lead} by slice", *header, *(f"{each}\noverall" for each in others))
    for model in board.models:
        score, p = board.score(model), (board.against_leader(model) or {}).get("p_adjusted")
        table.add_row(
            model + " (reference)" * (model in board.references),
            f"{score.mean:.4f}" + f" ± {score.sd:.3f}" * (score.runs > 1),
            str(board.intervals[model]),
            str(board.gap(model) or ""),
            "" if p is None else format_p(p) + ("*" if p <= ALPHA else " "),
            *([f"{board.shares[model]:.1%}"] if board.shares else []),
        )
        cells = [*((lead, name) for name in slices), *((metric, "all") for metric in others)]
        scores = (board.scores.get((*cell, model)) for cell in cells)
        details.add_row(model, *(f"{each.mean:.4f}" if each else "" for each in scores))
    console.print(table, "", details, sep="\n")
    if min(board.counts.values()) < THIN:
        say(f"† Fewer than {THIN} queries: too thin to rely on.")
    for limit in board.limits():
        say(limit)
    if board.filled > 0:
        say(f"{board.filled:.1%} of these negatives are random, because their pool ran short.")


def _count(board: Leaderboard, name: str) -> str:
    return f"{board.counts[name]:,}" + "†" * (board.counts[name] < THIN)
