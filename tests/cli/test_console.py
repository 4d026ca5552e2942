"""The leaderboards and progress that the command prints."""

import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import tgsweep
from tgsweep.cli.leaderboard import print_leaderboards
from tgsweep.cli.summary import print_status
from tgsweep.evaluation.progress import Reached
from tgsweep.evaluation.protocol import Validation
from tgsweep.reduce.leaderboards import boards
from tgsweep.reduce.tables import reduce
from tgsweep.reporting.breakdown import slices
from tgsweep.reporting.caveats import caveats
from tgsweep.reporting.methods import methods
from tgsweep.reporting.report_data import ReportData
from tgsweep.sweep.progress import Progress


def stored_sweep():
    return tgsweep.status(shutil.copytree(Path(__file__).parents[1] / "formats/1", "sweep"))


def test_a_mean_over_datasets_leaves_out_a_model_that_lacks_one(capsys):
    contents = stored_sweep()
    tables = reduce(contents)
    second = tables.results.query("model == 'edgebank'").assign(data_seed=1)

    print_leaderboards(contents, replace(tables, results=pd.concat([tables.results, second])))

    lines = capsys.readouterr().out.splitlines()
    assert "Left out, for lack of results on some of the datasets: tgn" in lines
    assert any("mean of 2 generated datasets" in line for line in lines)
    assert not any(line.startswith("tgn") for line in lines)


def test_a_dataset_in_which_no_query_has_a_rival_is_explained(capsys):
    contents = stored_sweep()
    for protocol, runs in contents.tested():
        for run in runs:
            found = contents.folder.predictions(run.id, protocol)
            rivals = found.rivals * (protocol.split == "val")
            alone = replace(found, rivals=rivals, never_seen=found.new_node)
            contents.folder.save_predictions(run.id, protocol, alone)

    print_leaderboards(contents, tgsweep.report("sweep").tables)

    assert "no test query has a rival" in capsys.readouterr().out
    assert "no test query has a rival" in Path("sweep/report.html").read_text()


def test_a_leaderboard_shows_intervals_around_the_score_and_the_gap(capsys):
    contents = stored_sweep()
    tables = reduce(contents)

    print_leaderboards(contents, tables)

    output = capsys.readouterr().out
    for board in boards(contents, tables):
        first, second = (board.score(model).mean for model in board.models)
        own, gap = board.intervals[board.models[1]], board.gap(board.models[1])
        assert own.low - 1e-9 < second < own.high + 1e-9  # a constant score has no noise
        assert gap.low < first - second < gap.high
        assert str(own) in output
        assert str(gap) in output


def test_the_first_protocol_leads_even_if_a_model_skips_it():
    contents = stored_sweep()
    for place, cell in enumerate(contents.cells):
        ranking = [each for each in cell.protocols if each.negatives.sampler == "all"]
        sampled = [each for each in cell.protocols if each not in ranking]
        protocols = (*ranking, *sampled) if place else tuple(sampled)
        contents.cells[place] = cell.model_copy(update={"protocols": protocols})

    [(first, second)] = ReportData(contents, reduce(contents), None, False).boards.values()

    assert (first.negatives, first.metrics[0], len(first.models)) == ("all", "mrr", 1)
    assert (second.negatives, len(second.models)) == ("random", 2)


def test_queries_without_a_rival_are_counted_and_never_seen_is_explained(capsys):
    contents = stored_sweep()
    for protocol, runs in contents.tested():
        for run in runs:
            found = contents.folder.predictions(run.id, protocol)
            rivals = found.rivals * (np.arange(len(found)) >= 3)
            changed = replace(found, rivals=rivals, never_seen=~found.recurring_pair)
            contents.folder.save_predictions(run.id, protocol, changed)
    tables = reduce(contents)

    print_leaderboards(contents, tables)

    report = ReportData(contents, tables, None, False)
    [(board, _)] = report.boards.values()
    assert "Queries without any rival are left out: 3." in capsys.readouterr().out
    assert "never_seen" in set(tables.comparisons["slice"])
    assert "A pair is never seen if" in slices(report, board).caption


def test_the_methods_give_each_model_s_own_validation():
    contents = stored_sweep()
    for cell in contents.cells:
        share = 0.25 if cell.model == "tgn" else 1
        cell.validation = Validation(metric="mrr", negatives={"sampler": "all", "share": share})

    text = methods(ReportData(contents, reduce(contents), None, False))

    assert "at that time removed (online history) for edgebank" in text
    assert "on a random 25% of the queries (online history) for tgn" in text


def test_results_of_an_older_version_say_so_wherever_they_are_shown(capsys):
    contents = stored_sweep()
    tables = reduce(contents)

    print_leaderboards(contents, tables)
    print_status(contents)

    output = capsys.readouterr().out
    points = [part[0] for part in caveats(ReportData(contents, tables, None, False))]
    assert contents.outdated
    assert all(output.count(line) == 2 and line in points for line in contents.outdated)


def test_a_model_with_an_untested_seed_has_no_results():
    contents = stored_sweep()
    lost = next(trial for trial in contents.trials if trial.selected and trial.seed == 1)
    contents.folder.save_record(lost.record.model_copy(update={"evaluations": {}, "error": "Oops"}))

    tables = reduce(tgsweep.status("sweep"))

    assert set(tables.results["model"]) == {"edgebank"}
    assert tables.trials.query("state == 'failed'")["trial"].tolist() == [lost.id]


def test_the_time_left_waits_for_every_model_and_then_adds_up():
    fast, slow = ("data", "edgebank", False), ("data", "tgn", False)
    progress = Progress(trials=12, tests=0, lanes=2, remaining=Counter({fast: 4, slow: 6}))

    progress.timed(fast, 1.0)
    assert progress.seconds_left is None
    progress.timed(slow, 10.0)
    assert progress.seconds_left == (4 * 1 + 6 * 10) / 2
    progress.evaluations = [("tgn", Reached("test", 0.1, 900.0))]
    assert progress.seconds_left == 900
