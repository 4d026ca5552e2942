"""Writes a paragraph for a paper's methods section from the sweep's records."""

from collections.abc import Iterator

from tgsweep.data.sampling_config import Negatives
from tgsweep.evaluation.protocol import EvalProtocol, Validation
from tgsweep.reduce.oracle import oracles
from tgsweep.reduce.significance import ALPHA, blocks_for
from tgsweep.reporting.caveats import departures
from tgsweep.reporting.report_data import ReportData
from tgsweep.reporting.typeset import counted, distinct, listed, metric_name

_ALL = 10**6  # a limit for `listed` that leaves no name out
_SAMPLERS = {"grid": "a grid search", "random": "a random search", "tpe": "a TPE search"}
_PRUNERS = {"median": " with median pruning", "halving": " with successive halving"}
_TIES = {
    "expected": "the metric's expectation over all orders of tied candidates",
    "mean": "the mean rank of tied candidates",
    "optimistic": "the best rank among tied candidates",
    "pessimistic": "the worst rank among tied candidates",
}
_HISTORY = {
    "online": "all earlier events, those of the evaluated split included, with weights fixed "
    "(online)",
    "frozen": "only the events before the evaluated split (frozen)",
}
_FILTERS = {
    "time-aware": "other answers true at that time removed",
    "static": "answers true at any time removed",
    "raw": "no other answer removed",
}
_POOLS = {
    "random": "uniformly from all candidate nodes",
    "historical": "from pairs seen before the query's time",
    "inductive": "from pairs seen before the query's time but not in training",
}


def methods(report: ReportData) -> str:
    version = report.contents.manifest.versions["tgsweep"]
    sentences = [f"We ran {listed(report.contents.models, _ALL)} with tgsweep {version}."]
    if report.boards:
        sentences += [*_data(report), *_selection(report), *_evaluation(report), *_tests(report)]
    probes = distinct(each["name"].replace("_", " ") for each in report.config.get("probes", ()))
    if probes:
        sentences.append(
            f"We probed for {listed(probes, _ALL)} (Hayes et al., arXiv:2510.09416). Each verdict "
            "compares one statistic, averaged over training seeds and then over graphs, with two "
            "fixed thresholds."
        )
    return " ".join([*sentences, *departures(report)])


def _by_dataset(phrases: dict[str, str]) -> str:
    """Returns one phrase if all datasets share it, and otherwise each phrase with its datasets."""
    datasets: dict[str, list[str]] = {}
    for dataset, phrase in phrases.items():
        datasets.setdefault(phrase, []).append(dataset)
    if len(datasets) == 1:
        return next(iter(datasets))
    return "; ".join(f"{phrase} on {listed(own, _ALL)}" for phrase, own in datasets.items())


def _data(report: ReportData) -> Iterator[str]:
    splits = report.tables.novelty.groupby(["dataset", "data_seed", "split"], dropna=False)
    means = splits["events"].sum().groupby(["dataset", "split"]).mean()
    described = []
    for source in (each for each in report.config["datasets"] if each["name"] in report.boards):
        name, seeds = source["name"], len(source.get("seeds", ()))
        split = " / ".join(f"{means[name, each]:,.0f}" for each in ("train", "val", "test"))
        facts = [f"{split} events" + " on average" * (seeds > 1)]
        facts += [f"generated with {counted(seeds, 'seed')}"] * bool(seeds)
        facts += [f"time in steps of {source['discretise'] or 0:.15g}"] * bool(source["discretise"])
        facts += ["one time for each split"] * source["flatten"]
        facts += ["without duplicates"] * source["deduplicate"]
        entry = report.trials[name][0].cell.dataset
        both_ways = source.get("undirected") or entry.relations[-1].startswith("inverse of ")
        facts += ["counting each in both directions"] * bool(both_ways)
        described.append(f"{name} ({', '.join(facts)})")
    yield (
        "The data were split by time into training, validation and test, never within a timestamp: "
        f"{listed(described, _ALL)}."
    )
    yield report.rules.method


def _rivals(negatives: Negatives, applied: str = "time-aware") -> str:
    if negatives.sampler == "all":
        text = f"all candidate nodes, with {_FILTERS[applied]}"
        if negatives.share < 1:
            text += f", on a random {negatives.share * 100:.6g}% of the queries"
    elif negatives.sampler == "given":
        text = "the dataset's own negatives"
    else:
        ends = "the destination" if negatives.replace == "destination" else "both ends"
        count = counted(negatives.count, "negative")
        text = f"{count} drawn {_POOLS[negatives.sampler]}, replacing {ends}"
    if negatives.horizon:
        text += f", asking about intervals of {negatives.horizon:.15g}"
    return text


def _criterion(validation: Validation) -> str:
    metric, rivals = metric_name(validation.metric), _rivals(validation.negatives)
    options = [f"{validation.history} history"]
    options += [f"{validation.ties} ties"] * (validation.ties != "expected")
    options += [f"{validation.averaging} average"] * (validation.averaging != "event")
    return f"{metric} against {rivals} ({', '.join(options)})"


def _validation(report: ReportData, dataset: str) -> str:
    """Describes how a dataset's models were validated, naming them where they differ."""
    models: dict[Validation, list[str]] = {}
    for run in report.trials[dataset]:
        if validation := run.cell.validation or (run.record and run.record.spec.validation):
            models.setdefault(validation, []).append(run.cell.model)
    return ", and by ".join(
        _criterion(validation) + f" for {listed(distinct(own), _ALL)}" * (len(models) > 1)
        for validation, own in models.items()
    )


def _selection(report: ReportData) -> Iterator[str]:
    search = report.config["search"]
    runs = [run for name in report.boards for run in report.trials[name]]
    params = [run.record.spec.params for run in runs if run.record]
    criteria = {name: _validation(report, name) for name in report.boards}
    yield f"Validation was by {_by_dataset(criteria)}."
    if stops := sorted({str(each["stop_on"]) for each in params if "stop_on" in each}):
        by = " or ".join("the training loss" if each == "loss" else each for each in stops)
        epochs = sorted({int(each["epochs"] or 0) for each in params if "stop_on" in each})
        most = f"{epochs[0]} to {epochs[-1]}" if len(epochs) > 1 else epochs[0]
        yield f"Training ran for at most {most} epochs, and kept the best by {by}."
    cells = [cell for cell in report.contents.cells if not cell.case]
    if budgets := sorted({cell.planned for cell in cells} - {1}):
        size = f"{budgets[0]:,} to {budgets[-1]:,}" if len(budgets) > 1 else f"{budgets[0]:,}"
        sampler, pruned = _SAMPLERS[search["sampler"]], _PRUNERS.get(search.get("pruner", ""), "")
        tuned = listed(distinct(cell.model for cell in cells if cell.planned > 1), _ALL)
        yield (
            f"For {tuned}, {sampler}{pruned} over {size} configurations selected the best mean "
            "validation value over seeds, and only that one was tested."
        )
    else:
        yield "No hyperparameter was searched."


def _evaluation(report: ReportData) -> Iterator[str]:
    config, rivals, ties = report.tables.evaluation, {}, {}
    for name in report.boards:
        cells = {run.cell.key: run.cell for run in report.trials[name]}.values()
        used = [each for cell in cells for each in cell.protocols if isinstance(each, EvalProtocol)]
        phrases = distinct(_rivals(each.negatives, each.filter) for each in used)
        rivals[name] = ", and against ".join(phrases)
        ties[name] = _TIES[config.ties_for(next(iter(cells)).dataset.official)[0]]
    yield f"Each test event was scored against {_by_dataset(rivals)}."
    if report.rules.checks_negatives:
        yield "All models met the same negatives, and none of those was true at its query's time."
    yield f"The history held {', or '.join(_HISTORY[each] for each in config.history)}."
    unit = "queries" if config.averaging[0] == "event" else "the sources' own means"
    yield f"MRR and Hits@k take {_by_dataset(ties)}, and average over {unit}."
    seeds = counted(len(report.config["seeds"]), "seed")
    once = "a model without randomness ran once"
    yield f"We report the mean and standard deviation over {seeds}; {once}."


def _tests(report: ReportData) -> Iterator[str]:
    boards = [board for own in report.boards.values() for board in own]
    if not any(board.tests for board in boards):
        return
    units = " ".join({unit for board in boards for unit in board.units.values()})
    count = blocks_for(len(set(report.contents.models) - oracles(report.contents)))
    kinds = ["consecutive blocks of time"] * ("time block" in units)
    kinds += ["blocks of sources, where it has too few timestamps"] * ("source block" in units)
    errors = ["seeds"] * ("run" in units) + ["generated datasets"] * ("datasets" in units)
    yield (
        "Differences were tested by a two-sided permutation test that cuts the test split into "
        f"{count} {', or '.join(kinds)}, and flips the signs of their paired differences, after "
        "widening their spread for the correlation of neighbouring blocks."
    )
    if errors:
        yield (
            "Each arrangement also takes a draw of the error of the mean over "
            f"{', and over '.join(errors)}, from Student's t."
        )
    yield (
        f"We used Holm's adjustment over all pairs of models on a dataset, at the level {ALPHA}. "
        "The 95% intervals invert that test, and are not adjusted."
    )
