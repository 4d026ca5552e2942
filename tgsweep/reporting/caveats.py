"""What to distrust in a sweep, and where its numbers came from."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator

from tgsweep.evaluation.slices import THIN
from tgsweep.reduce.significance import ALPHA
from tgsweep.reporting.report_data import Group, Part, ReportData, Text, counted, listed
from tgsweep.reporting.typeset import Table

_CAUSES = 20


def caveats(report: ReportData) -> Iterator[Part]:
    points = [*departures(report), *_of_trials(report), *_of_gpus(report), *_of_results(report)]
    yield from (Text(point, "point") for point in points)
    if not points:
        yield Text("No failed or pruned trial, thin slice, shortage of seeds or non-strict option.")
    failed = [
        (run.record.cause, run) for run in report.contents.trials if run.record and run.record.error
    ]
    rows = [
        [
            cause,
            listed(_distinct(run.cell.model for own, run in failed if own == cause)),
            f"{count:,}",
        ]
        for cause, count in Counter(cause for cause, _ in failed).most_common(_CAUSES)
    ]
    if rows:
        caption = (
            "Why trials failed. trials.csv lists them, and each one's record has its traceback."
        )
        yield Table("failures", caption, ["cause", "models", "trials"], rows, names=2)


def departures(report: ReportData) -> Iterator[str]:
    """The options that are not strict."""
    config = report.tables.evaluation
    if report.rules.caveat:
        yield report.rules.caveat
    if leaking := [model for model in report.contents.models if model.endswith("(leaks)")]:
        yield (
            f"In {listed(leaking)}, a query can see other queries' answers, as in the released "
            "code."
        )
    if "static" in config.filter:
        yield "The static filter removes every answer that is ever true, which inflates ranks."
    if "optimistic" in (config.ties or ()):
        yield (
            "Optimistic ties rank an answer above all that it ties with, so a constant score is "
            "perfect."
        )


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))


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
    capped = _distinct(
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
    if own := _distinct(each["label"] for each in report.config["models"] if each.get("code")):
        yield (
            f"The code of {listed(own)} is not tgsweep's. A sweep does not test it for leaks; "
            "`tgsweep check` does."
        )


def _of_gpus(report: ReportData) -> Iterator[str]:
    runs = [
        (run.cell.model, usage.gpu)
        for run in report.contents.trials
        if run.record and not run.record.error
        for usage in (run.record.training_usage, run.record.evaluation_usage)
        if usage and usage.gpu
    ]
    if varying := _distinct(model for model, gpu in runs if not gpu.deterministic):
        yield (
            f"On a GPU, {listed(varying)} ran without deterministic kernels, so a seed does not "
            "repeat its result exactly. See `resources.deterministic`."
        )
    yield from _distinct(
        f"Some runs of {model} were eager, and so slower: {gpu.eager_because}."
        for model, gpu in runs
        if gpu.eager_because
    )


def _of_results(report: ReportData) -> Iterator[str]:
    boards = [board for own in report.boards.values() for board in own]
    thin = _distinct(
        f"{name.replace('_', ' ')} on {board.dataset} ({count})"
        for board in boards
        for name, count in board.counts.items()
        if count < THIN
    )
    if thin:
        yield f"Slices with fewer than {THIN} queries are too thin to rely on: {listed(thin)}."
    if few := _distinct(
        each.dataset for each in boards if any(test["too_few"] for test in each.tests.values())
    ):
        yield (
            f"On {listed(few)} there are too few runs for some comparisons to reach p ≤ {ALPHA} "
            "after adjustment, whatever the difference. Add seeds, or compare fewer models."
        )
    if bare := [
        name for name, own in report.boards.items() if not report.strongest_heuristic(own[0])
    ]:
        yield (
            f"No heuristic has results on {listed(bare)}. Add `edgebank`: it often beats trained "
            "models."
        )
    easy = [
        name
        for name, own in report.boards.items()
        if all(each.negatives.startswith("random") for each in own)
    ]
    if easy:
        yield (
            f"On {listed(easy)}, all negatives are random, and those are easy. Add `all` or "
            "`historical`."
        )
    if dense := _distinct(
        f"{cell.model} on {cell.dataset.name}" for cell in report.contents.cells if cell.too_dense
    ):
        yield f"Not ranked against all nodes, because of `max_dense_pairs`: {listed(dense)}."
    if filled := _distinct(
        f"{each.filled:.1%} of {each.negatives} on {each.dataset}" for each in boards if each.filled
    ):
        yield f"Some negatives are random because their pool ran short: {listed(filled)}."


def provenance(report: ReportData) -> Iterator[Part]:
    manifest, results = report.contents.manifest, report.tables.results
    rows = [
        [each.title, each.checksum, f"{each.nodes:,}", f"{each.events:,}"]
        for each in manifest.datasets
    ]
    if rows:
        yield Table(
            "datasets",
            "The data, by the checksum of its content.",
            ["dataset", "checksum", "nodes", "events"],
            rows,
            names=2,
        )
    usages = [
        usage
        for run in report.contents.trials
        if run.record
        for usage in (run.record.training_usage, run.record.evaluation_usage)
        if usage
    ]
    setups = {(usage.device, *usage.versions.items()) for usage in usages}
    lines = [
        f"Launched with {', '.join(f'{name} {each}' for name, each in manifest.versions.items())}."
    ]
    lines += sorted(
        f"Trials ran on {device}, with {', '.join(map(' '.join, versions))}."
        for device, *versions in setups
    )
    lines += [
        f"{each['label']} is the code {each['code']}, kept in models/."
        for each in report.config["models"]
        if each.get("code")
    ]
    yield from (Text(line, "note") for line in lines)
    header = ["dataset", "split", "negatives", "negatives_checksum"]
    if drawn := results[header].drop_duplicates().to_numpy().tolist():
        table = Table(
            "",
            "Every model met the same queries and rivals.",
            [*header[:3], "checksum"],
            drawn,
            names=4,
        )
        yield Group("Checksums of the negatives", [table], folded=True)
    yield Group(
        "The resolved config",
        [Text(json.dumps(report.config, indent=1, ensure_ascii=False), "code")],
        folded=True,
    )
