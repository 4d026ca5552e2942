"""The report's caveats, and the provenance of its numbers."""

import json
from collections import Counter
from collections.abc import Iterator

from tgsweep.evaluation.slices import THIN
from tgsweep.reduce.leaderboards import unranked
from tgsweep.reporting.report_data import Group, Part, ReportData, Text
from tgsweep.reporting.typeset import Table, counted, distinct, listed

_CAUSES = 20


def caveats(report: ReportData) -> Iterator[Part]:
    points = [
        *report.contents.outdated,
        *departures(report),
        *unranked(report.contents, report.tables),
    ]
    points += [*_of_trials(report), *_of_gpus(report), *_of_results(report)]
    yield from (Text(point, "point") for point in points)
    if not points:
        yield Text("No failed or pruned trial, thin slice, shortage of seeds or non-strict option.")
    rows = [
        [cause, listed(distinct(run.cell.model for run in runs)), f"{len(runs):,}"]
        for cause, runs in report.contents.failures()[:_CAUSES]
    ]
    caption = "Why trials failed. trials.csv lists them, and each one's record has its traceback."
    if rows:
        yield Table("failures", caption, ["cause", "models", "trials"], rows, names=2)


def departures(report: ReportData) -> Iterator[str]:
    """Yields a sentence for each option that departs from the strict protocol."""
    config = report.tables.evaluation
    if report.rules.caveat:
        yield report.rules.caveat
    if leaky := listed([model for model in report.contents.models if model.endswith("(leaks)")]):
        yield f"In {leaky}, a query can see other queries' answers, as in the released code."
    if "static" in config.filter:
        yield "The static filter removes every answer that is ever true, which inflates ranks."
    if "optimistic" in (config.ties or ()):
        yield (
            "Optimistic ties rank an answer above all that it ties with, so a constant score is "
            "perfect."
        )


def _of_trials(report: ReportData) -> Iterator[str]:
    contents = report.contents
    states = Counter(run.state for run in contents.trials)
    if pending := states["pending"] + sum(cell.unproposed for cell in contents.cells):
        yield (
            f"The sweep is unfinished, with {counted(pending, 'trial')} pending. A model appears "
            "once all its runs are tested."
        )
    if states["failed"]:
        yield (
            f"{counted(states['failed'], 'trial')} failed. A configuration with a failed seed is "
            "neither selected nor reported."
        )
    if states["pruned"]:
        yield (
            f"{counted(states['pruned'], 'trial')} stopped early by pruning, which can drop a "
            "configuration that learns slowly."
        )
    capped = distinct(
        run.cell.model
        for run in contents.trials
        if run.selected and run.record and run.record.training
        if run.record.training.best_epoch == run.record.spec.params.get("epochs")
    )
    if capped:
        yield (
            f"Some runs of {listed(capped)} were still improving at their last epoch; more "
            "`epochs` may help."
        )
    if own := distinct(each["label"] for each in report.config["models"] if each.get("code")):
        yield (
            f"The code of {listed(own)} is not tgsweep's. A sweep does not test it for leaks; "
            "`tgsweep check` does."
        )


def _of_gpus(report: ReportData) -> Iterator[str]:
    runs = [
        (run.cell.model, usage.gpu)
        for run in report.contents.trials
        if run.record and not run.record.error
        for usage in run.record.usages
        if usage.gpu
    ]
    if varying := distinct(model for model, gpu in runs if not gpu.deterministic):
        yield (
            f"On a GPU, {listed(varying)} ran without deterministic kernels, so a seed does not "
            "repeat its result exactly. See `resources.deterministic`."
        )
    yield from distinct(
        f"Some runs of {model} were eager, and so slower: {gpu.eager_because}."
        for model, gpu in runs
        if gpu.eager_because
    )


def _of_results(report: ReportData) -> Iterator[str]:
    boards = [board for own in report.boards.values() for board in own]
    thin = distinct(
        f"{name.replace('_', ' ')} on {board.dataset} ({count})"
        for board in boards
        for name, count in board.counts.items()
        if count < THIN
    )
    if thin:
        yield f"Slices with fewer than {THIN} queries are too thin to rely on: {listed(thin)}."
    limited: dict[str, list[str]] = {}
    for board in boards:
        for limit in board.limits():
            limited.setdefault(limit, []).append(board.dataset)
    for limit, datasets in limited.items():
        yield f"On {listed(distinct(datasets))}: {limit[0].lower()}{limit[1:]}"
    bare = [name for name, own in report.boards.items() if not report.strongest_heuristic(own[0])]
    if bare:
        advice = "Add `edgebank`: it often beats trained models."
        yield f"No heuristic has results on {listed(bare)}. {advice}"
    hard = {board.dataset for board in boards if not board.negatives.startswith("random")}
    if easy := listed([name for name in report.boards if name not in hard]):
        yield f"On {easy}, all negatives are random, and those are easy. Add `all` or `historical`."
    cells = [cell for cell in report.contents.cells if cell.too_dense]
    if dense := distinct(f"{cell.model} on {cell.dataset.name}" for cell in cells):
        yield f"Not ranked against all nodes, because of `max_dense_pairs`: {listed(dense)}."
    short = [board for board in boards if board.filled]
    filled = distinct(f"{each.filled:.1%} of {each.negatives} on {each.dataset}" for each in short)
    if filled:
        yield f"Some negatives are random because their pool ran short: {listed(filled)}."


def provenance(report: ReportData) -> Iterator[Part]:
    manifest, results = report.contents.manifest, report.tables.results
    rows = [
        [each.title, each.checksum, f"{each.nodes:,}", f"{each.events:,}"]
        for each in manifest.datasets
    ]
    if rows:
        header = ["dataset", "checksum", "nodes", "events"]
        yield Table("datasets", "The data, by the checksum of its content.", header, rows, names=2)
    records = [run.record for run in report.contents.trials if run.record]
    setups = {(each.device, *each.versions.items()) for record in records for each in record.usages}
    launched = ", ".join(map(" ".join, manifest.versions.items()))
    lines = [f"Launched with {launched}."]
    lines += sorted(
        f"Trials ran on {device}, with {', '.join(map(' '.join, versions))}."
        for device, *versions in setups
    )
    own = [model for model in report.config["models"] if model.get("code")]
    lines += [f"{each['label']} is the code {each['code']}, kept in models/." for each in own]
    yield from (Text(line, "note") for line in lines)
    header = ["dataset", "split", "negatives", "negatives_checksum"]
    if drawn := results[header].drop_duplicates().to_numpy().tolist():
        caption = "Every model met the same queries and rivals."
        table = Table("", caption, [*header[:3], "checksum"], drawn, names=4)
        yield Group("Checksums of the negatives", [table], folded=True)
    config = json.dumps(report.config, indent=1, ensure_ascii=False)
    yield Group("The resolved config", [Text(config, "code")], folded=True)
