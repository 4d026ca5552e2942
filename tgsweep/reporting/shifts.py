"""The tables and the figure of a study on generated knowledge graphs, after Özdemir et al."""

from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd

from tgsweep.reduce.oracle import PROTOCOL_COLUMNS, oracles
from tgsweep.reporting.figures import Axis, Figure
from tgsweep.reporting.report_data import Group, Part, ReportData, matching
from tgsweep.reporting.typeset import Table
from tgsweep.store.contents import Contents


def sections(report: ReportData) -> Iterator[Part]:
    """Yields each generator's tables and figure, under the first protocol that ranks all nodes."""
    contents, results = report.contents, report.tables.results
    labels = oracles(contents)
    results = matching(results, split="test")
    results = results[results["negatives"].str.match("all(-|$)")]
    own = results[results["model"].isin(labels)]
    if own.empty:
        return
    first = own.iloc[0]
    results = results[results[PROTOCOL_COLUMNS].eq(first[PROTOCOL_COLUMNS]).all(axis=1)]
    results = results[results["dataset"].isin(own["dataset"])]
    # A mean over some of a dataset's generation seeds would not compare with the others.
    covered = results.groupby(["dataset", "model"])["data_seed"].transform("nunique")
    results = results[covered == results.groupby("dataset")["data_seed"].transform("nunique")]
    results = results.sort_values("model", key=lambda name: ~name.isin(labels), kind="stable")
    protocol = (
        f"in percent, on the test split against all entities ({first['history']} history, "
        f"{first['filter']} filter, {first['ties']} ties, {first['averaging']} average): "
        "mean (s.d.) over runs, and share of the oracle, which is a reference and no competitor."
    )

    generators = {each["name"]: each.get("generator") for each in report.config["datasets"]}
    for generator, part in results.groupby(results["dataset"].map(generators), sort=False):
        whole, mrr = part[part["slice"] == "all"], part[part["metric"] == "mrr"]
        ranks = whole["metric"] == "mrr"
        yield _table(f"{generator}-mrr", f"MRR {protocol}", whole[ranks], "metric")
        yield _table(f"{generator}-hits", f"Hits@k {protocol}", whole[~ranks], "metric")
        if len(signals := mrr[mrr["slice"].str.startswith("signal:")]):
            yield _table(f"{generator}-signals", f"MRR by signal {protocol}", signals, "slice")
        if len(timed := mrr[mrr["slice"].str.startswith("time:")]):
            figure = Figure(f"{generator}-by-time", "", _figure(timed, report))
            yield Group("", [figure], hidden=True)
    yield _runtimes(contents, results)


def _mean_and_sd(values: "pd.Series[float]") -> str:
    return f"{values.mean():.2f}" + (f" ({values.std():.2f})" if len(values) > 1 else "")


def _table(file: str, caption: str, results: pd.DataFrame, by: str) -> Table:
    models = list(results["model"].unique())
    header, rows = ["model"], [[model] for model in models]
    for (dataset, name), column in results.groupby(["dataset", by], sort=False):
        header += [f"{dataset} {name}", "% oracle"]
        for model, row in zip(models, rows, strict=True):
            runs = column[column["model"] == model]
            share = runs["oracle_share"].mean(skipna=False)
            row.append(_mean_and_sd(100 * runs["value"]) if len(runs) else "not run")
            row.append("" if pd.isna(share) else f"{100 * share:.1f}")
    return Table(file, caption, header, rows)


def _runtimes(contents: Contents, results: pd.DataFrame) -> Table:
    records = {trial.id: trial.record for trial in contents.trials if trial.record}
    seconds = {key: sum(each.seconds for each in record.usages) for key, record in records.items()}
    runs = results.drop_duplicates(["dataset", "model", "trial"])
    minutes = (runs["trial"].map(seconds) / 60).groupby([runs["model"], runs["dataset"]])
    cells = minutes.apply(_mean_and_sd).to_dict()
    datasets = list(runs["dataset"].unique())
    rows = [
        [model, *(str(cells.get((model, dataset), "not run")) for dataset in datasets)]
        for model in runs["model"].unique()
    ]
    caption = (
        "Minutes to train and evaluate a selected configuration: mean (s.d.) over runs. After a "
        "search, TLogic's leave out the rules and groundings that it took over from other trials."
    )
    return Table("runtime", caption, ["model", *datasets], rows)


def _figure(timed: pd.DataFrame, report: ReportData) -> Callable[[], dict[str, bytes]]:
    folder, datasets = report.contents.folder, report.contents.manifest.datasets
    time = timed["slice"].str.removeprefix("time:").astype(int)
    truths = {each.name: folder.truth(each.checksum) for each in datasets}
    signals = {name: truth.signal for name, truth in truths.items() if truth}
    ticks = [f"{t}\n{signals[name][t]}" for name, t in zip(timed["dataset"], time, strict=True)]
    points = timed.assign(panel=timed["dataset"], x=time, y=100 * timed["value"], tick=ticks)
    return partial(report.plotter.lines, points, Axis("timestamp"), Axis("test MRR (%)"))
