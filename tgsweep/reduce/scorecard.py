"""The rows of probes.csv (measurements) and scorecard.csv (the verdicts drawn from them)."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean, stdev, variance

import pandas as pd

from tgsweep.probes.base import CaseResult, Probe
from tgsweep.probes.catalog import PROBES, ProbeTask
from tgsweep.protocols import PROTOCOLS
from tgsweep.reduce.results import Row
from tgsweep.store.contents import Contents

MEASUREMENT_COLUMNS = [
    *"probe dataset data_seed variant size model seed protocol".split(),
    *"phase group measure value pairs trial".split(),
]
COLUMNS = (
    "model probe statistic value verdict sd_graphs sd_training runs agreement protocol note".split()
)


def measurement_rows(contents: Contents) -> tuple[list[Row], dict[tuple[str, str], bool]]:
    """The rows of finished probes, and whether each (model, probe) is finished."""
    rows: dict[tuple[str, str], list[Row]] = defaultdict(list)
    finished: dict[tuple[str, str], bool] = {}
    for cell in contents.cells:
        if not (case := cell.case):
            continue
        key, probe_task = (cell.model, case.probe), cell.protocols[0]
        assert isinstance(probe_task, ProbeTask)
        runs = contents.runs(cell, probe_task)
        finished[key] = finished.get(key, True) and bool(runs)
        about = case.model_dump(exclude={"params"}) | {"data_seed": cell.dataset.data_seed}
        about |= {"model": cell.model, "protocol": contents.manifest.config["protocol"]}
        for run in runs:
            found = contents.folder.measurements(run.id, probe_task).listed()
            about |= {"seed": run.seed, "trial": run.id}
            rows[key] += (about | each._asdict() for each in found)
    return [row for key, own in rows.items() if finished[key] for row in own], finished


def scorecard_rows(
    measurements: Sequence[Row], finished: dict[tuple[str, str], bool], protocol: str
) -> Iterator[Row]:
    own: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in measurements:
        own[row["model"], row["probe"]].append(row)
    for (model, name), complete in finished.items():
        verdict = judge(PROBES[name], own[model, name])
        if not complete:
            verdict["note"] = "a trial has failed or is pending"
        yield {"model": model, "probe": name, "protocol": protocol, **verdict}


def judge(probe: type[Probe], measurements: Sequence[Row]) -> Row:
    """Judges a model by the probe's statistic, averaged over training seeds, then over graphs."""
    measures = {row["measure"] for row in measurements}
    measure = next((each for each in probe.statistics if each in measures), None)
    runs: dict[tuple[str, int | None, int | None], list[CaseResult]] = defaultdict(list)
    for row in measurements:
        if row["measure"] == measure:
            result = CaseResult(row["variant"], row["size"], row["value"], row["pairs"])
            runs[row["dataset"], row["data_seed"], row["seed"]].append(result)
    graphs: dict[tuple[str, int | None], list[float]] = defaultdict(list)
    for (dataset, data_seed, _), results in runs.items():
        if (value := probe.judge(results)) is not None:
            graphs[dataset, data_seed].append(value)
    if measure is None or not graphs:
        if probe.needs_probabilities and not measurements:
            return {"verdict": "n/a", "note": "its scores are not probabilities"}
        return {"verdict": "n/a", "note": "the graphs have too few pairs to ask about"}
    means, values = list(map(fmean, graphs.values())), [v for each in graphs.values() for v in each]
    within = [variance(each) for each in graphs.values() if len(each) > 1]
    verdict = probe.verdict(fmean(means))
    return {
        "statistic": probe.statistics[measure],
        "value": fmean(means),
        "verdict": verdict,
        "sd_graphs": stdev(means) if len(means) > 1 else None,
        "sd_training": fmean(within) ** 0.5 if within else None,
        "runs": len(values),
        "agreement": fmean(probe.verdict(value) == verdict for value in values),
    }


def verdicts(scorecard: pd.DataFrame) -> pd.DataFrame:
    """A probe-by-model table whose cells hold the verdict and its statistic."""
    values = [f" {each:.2f}" * pd.notna(each) for each in scorecard["value"].astype(float)]
    cells = scorecard.assign(cell=scorecard["verdict"] + values)
    table = cells.pivot(index="probe", columns="model", values="cell")
    return table.reindex(index=cells["probe"].unique(), columns=cells["model"].unique()).fillna("")


def caption_of(scorecard: pd.DataFrame) -> str:
    rules = PROTOCOLS[scorecard["protocol"].iloc[0]]
    return f"What each model learns, with the probe's statistic ({rules.title})"


def notes_on(scorecard: pd.DataFrame) -> Iterator[str]:
    for (probe, note), models in scorecard.groupby(["probe", "note"], sort=False)["model"]:
        yield f"No verdict on {probe} for {', '.join(models)}: {note}."
    if len(unsure := scorecard[scorecard["agreement"] < 0.75]):
        cells = ", ".join(unsure["model"] + " on " + unsure["probe"])
        yield f"More than a quarter of the runs alone would give another verdict: {cells}."
    flattened = scorecard["protocol"][scorecard["probe"] == "granularity"]
    if not all(PROTOCOLS[name].cuts_timestamps for name in flattened):
        yield "Under the strict protocol, flat time leaves no history at all during training."
