"""Writes a paragraph for a paper's methods section from the sweep's records."""

from collections.abc import Iterator

from tgsweep.data.sampling_config import Negatives
from tgsweep.evaluation.protocol import EvalProtocol
from tgsweep.reduce.significance import ALPHA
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
        sentences += [*_data(report), *_selection(report), *_evaluation(report)]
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


def _selection(report: ReportData) -> Iterator[str]:
    search, criteria, params = report.config["search"], {}, []
    for name in report.boards:
        specs = [run.record.spec for run in report.trials[name] if run.record]
        params += [spec.params for spec in specs]
        validation = specs[0].validation
        metric, rivals = metric_name(validation.metric), _rivals(validation.negatives)
        criteria[name] = f"{metric} against {rivals} ({validation.history} history)"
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
    boards = [board for own in report.boards.values() for board in own]
    if units := {test["unit"] for board in boards for test in board.tests.values()}:
        within = " within each generated dataset" * ("run within dataset" in units)
        over = [f"over runs{within}"] if units - {"time block"} else []
        if "time block" in units:
            over.append("over ten blocks of time between two models without randomness")
        yield (
            f"Differences were tested by two-sided permutation tests {', and '.join(over)}, with "
            f"Holm's adjustment over all pairs of models on a dataset, at the level {ALPHA}."
        )
