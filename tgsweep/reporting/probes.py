"""The report's scorecard, and each probe's tables and figure."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd

from tgsweep.probes.base import Chart, Pivot, Probe
from tgsweep.probes.catalog import PROBES
from tgsweep.reduce.relabelling import p_over_runs
from tgsweep.reduce.scorecard import caption_of, notes_on, verdicts
from tgsweep.reduce.significance import ALPHA
from tgsweep.reporting.figures import Axis, Figure
from tgsweep.reporting.report_data import Group, Part, ReportData, Text
from tgsweep.reporting.typeset import Table

_TONES = {"yes": "good", "limited": "fair", "no": "bad"}


def scorecard(report: ReportData) -> Iterator[Part]:
    if (card := report.tables.scorecard).empty:
        return
    cells = verdicts(card).T
    rows = [[model, *own] for model, *own in cells.itertuples()]
    tones = {
        (row, column): _TONES.get(cell.partition(" ")[0], "")
        for row, own in enumerate(rows)
        for column, cell in enumerate(own[1:], 1)
    }
    header = ["model", *cells.columns.str.replace("_", " ")]
    parts: list[Part] = [Table("scorecard", f"{caption_of(card)}.", header, rows, tones=tones)]
    parts += [Text(note, "note") for note in notes_on(card)]
    yield Group("What each model learns", parts)


def sections(report: ReportData) -> Iterator[Part]:
    card, strict = report.tables.scorecard, not report.rules.cuts_timestamps
    for name, own in report.tables.probes.groupby("probe", sort=False):
        probe, parts = PROBES[str(name)], list[Part]()
        if len(statistics := card["statistic"][card["probe"] == name].dropna().unique()):
            parts.append(Text(f"Judged by: {'; or '.join(statistics)}.", "note"))
        if (own["measure"] == probe.chart.measure).any():
            points, x, y = _points(own, probe.chart, strict)
            caption = f"The {probe.chart.measure} by {x.label}, as a mean over runs."
            draw = partial(report.plotter.lines, x=x, y=y)
            parts.append(Group("", [Figure(str(name), "", partial(draw, points))], hidden=True))
            for _, panel in points.groupby("panel", sort=False):
                parts.append(Figure("", caption, partial(draw, panel)))
        title = f"{name}, {report.rules.title}"
        tables = [
            _table(part, probe, pivot, f"{name}-{pivot.name}", title)
            for pivot in probe.pivots
            if len(part := own[own["measure"].isin(pivot.measures)])
        ]
        parts += [Group("Tables", tables, folded=True)] * bool(tables)
        yield Group(str(name).replace("_", " ").capitalize(), parts)


def _joined(table: pd.DataFrame, columns: tuple[str, ...]) -> "pd.Series[str]":
    parts = [table[each].astype("string").fillna("") for each in columns]
    if "phase" in columns:
        parts[columns.index("phase")] = "phase " + parts[columns.index("phase")]
    labels = [", ".join(filter(None, row)) for row in zip(*parts, strict=True)]
    return pd.Series(labels, table.index)


def _table(data: pd.DataFrame, probe: type[Probe], pivot: Pivot, file: str, title: str) -> Table:
    data = data.assign(
        row=_joined(data, ("model", *pivot.rows)),
        column=_joined(data, pivot.columns),
        rank=data["measure"].map(pivot.measures.index),
        number=pd.to_numeric(data["group"], errors="coerce"),
    )
    keys = ["rank", *["size"] * ("size" in pivot.columns), "number"]
    columns = list(data.sort_values(keys, kind="stable")["column"].unique())
    rows = []
    for name, own in data.groupby("row", sort=False):
        cells = dict(list(own.groupby("column")))
        values = [_cell(cells, column, probe.contrasts.get(column)) for column in columns]
        rows.append([str(name), *values])
    caption = f"{title}: {', '.join(pivot.measures)}; means over runs."
    if probe.contrasts:
        pairs = "; ".join(f"{a} from {b}" for a, b in probe.contrasts.items())
        caption += f" † differs in a permutation test over runs, p ≤ {ALPHA} unadjusted: {pairs}."
    return Table(file, caption, [", ".join(("model", *pivot.rows)), *columns], rows)


def _cell(cells: dict[Any, pd.DataFrame], column: str, against: str | None) -> str:
    if column not in cells:
        return ""
    mean = cells[column]["value"].mean()
    precision = ".1e" if 1e-12 < mean < 0.001 else ".4f" if 0.001 <= mean < 0.01 else ".3f"
    text = format(mean, precision)
    if against in cells:
        first, second = (
            [block.tolist() for _, block in cells[each].groupby("data_seed", dropna=False)["value"]]
            for each in (column, against)
        )
        text += "†" * (p_over_runs(first, second) <= ALPHA)
    return text


def _points(data: pd.DataFrame, chart: Chart, strict: bool) -> tuple[pd.DataFrame, Axis, Axis]:
    data = data[data["measure"].isin([chart.measure, *chart.references])]
    ticks = data[chart.x].astype(str)
    numbers = pd.to_numeric(ticks, errors="coerce")
    points = pd.DataFrame(
        {
            "panel": _joined(data, chart.panels),
            "model": data["model"].where(data["measure"] == chart.measure, data["measure"]),
            "dash": data[chart.dashes] if chart.dashes else "",
            "x": numbers if numbers.notna().all() else ticks.factorize()[0],
            "y": data["value"],
            "tick": ticks.str.replace(", deduplicated", ",\ndedup."),
        }
    )
    label = chart.measure + ", where above 0" * ("y" in chart.log)
    if not strict:
        points["panel"] += " (DyGLib's batches)"
    return points, Axis(chart.x_label, "x" in chart.log), Axis(label, "y" in chart.log)
