"""Assembles the report's sections into one self-contained page, and into files."""

from base64 import b64encode
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.resources import files

import jinja2

from tgsweep.reduce.parallel import run_parallel
from tgsweep.reduce.tables import Tables
from tgsweep.reporting import breakdown, costs, probes, shifts
from tgsweep.reporting.caveats import caveats, provenance
from tgsweep.reporting.figures import Figure
from tgsweep.reporting.leaderboards import leaderboards
from tgsweep.reporting.methods import methods
from tgsweep.reporting.report_data import CHARTED_DATASETS, Group, Part, ReportData, Text
from tgsweep.reporting.typeset import Table, as_latex, as_markdown, counted, listed
from tgsweep.store.contents import Contents
from tgsweep.store.schema import REPORT

_SECONDS_PER_FIGURE = 0.08
_TITLES = {  # by how a file's name begins
    "slices-": "Kinds of query",
    "significance-": "Pairwise significance",
    "protocols-": "Ranking by protocol",
    "over-time-": "Over time",
    "new-pairs-": "New pairs",
    "runs-": "Run by run",
    "leaderboard-": "Leaderboard",
    "calibration-": "Calibration",
    "costs-": "Costs",
    "time-": "Quality against time",
    "memory-": "Quality against memory",
    "learning-": "Learning curves",
    "search-": "Search history",
    "selected-": "Selected parameters",
    "importance-": "Parameter importance",
}


def build(
    contents: Contents, tables: Tables, metric: str | None = None, pdf: bool = False
) -> dict[str, bytes]:
    """Returns the content of the report's files, by their path in the sweep folder."""
    report = ReportData(contents, tables, metric, pdf)
    paragraph, scorecard = methods(report), list(probes.scorecard(report))
    results = [*leaderboards(report), *scorecard]
    sections = [
        Group("Results", results or [Text("Nothing has been tested yet.")]),
        Group("Why", list(_breakdowns(report))),
        Group("Probes", list(probes.sections(report))),
        Group("What to distrust", list(caveats(report))),
        Group("Methods", [Text(paragraph), *provenance(report)]),
    ]
    parts = list(_leaves(sections))
    figures = [part for part in parts if isinstance(part, Figure)]
    drawings = run_parallel([each.draw for each in figures], _SECONDS_PER_FIGURE * len(figures))
    drawn = dict(zip(figures, drawings, strict=True))
    states = Counter(trial.state for trial in contents.trials)
    summary = [counted(len(contents.models), "model")]
    if datasets := report.config["datasets"]:
        summary.append(counted(len(datasets), "dataset"))
    summary += [f"{counted(count, 'trial')} {state}" for state, count in states.most_common()]
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = files("tgsweep.reporting").joinpath("page.html").read_text("utf-8")
    html = environment.from_string(template).render(
        report=report,
        name=contents.manifest.name,
        summary=", ".join(summary),
        warnings=["unfinished"] * contents.unfinished
        + ["not the strict protocol"] * bool(report.rules.departure),
        sections=[section for section in sections if section.parts],
        title=lambda name: next((_TITLES[each] for each in _TITLES if name.startswith(each)), ""),
        kind=lambda part: type(part).__name__,
        encoded=lambda figure: b64encode(drawn[figure]["svg"]).decode(),
    )
    return {
        **dict(_files(parts, drawn)),
        "tables/methods.md": f"{as_markdown(paragraph)}\n".encode(),
        "tables/methods.tex": f"{as_latex(paragraph)}\n".encode(),
        REPORT: html.encode(),
    }


def _breakdowns(report: ReportData) -> Iterator[Part]:
    for place, (dataset, boards) in enumerate(report.boards.items()):
        main = boards[0]
        leading = [breakdown.slices(report, main), *breakdown.significance(report, main)]
        parts: list[Part] = [*leading]
        if place < CHARTED_DATASETS and main.competitors:
            if len(charted := report.charted(main)) < len(main.models):
                note = "Line charts show the leaders and the strongest heuristic"
                parts.insert(0, Text(f"{note}: {listed(charted, 9)}.", "note"))
            parts += [
                *breakdown.protocols(report, boards),
                *breakdown.over_time(report, main),
                *breakdown.calibration(report, boards),
                *costs.costs(report, main),
                *costs.curves(report, main),
                *costs.search(report, main),
            ]
        parts.sort(key=lambda part: isinstance(part, Table) and part not in leading)
        yield Group(dataset, parts, folded=place > 0)
    if len(report.boards) > CHARTED_DATASETS:
        yield Text(f"Only the first {CHARTED_DATASETS} datasets have charts.", "note")
    if generated := list(shifts.sections(report)):
        yield Group("By generator, against the oracle", generated, folded=True)


def _leaves(parts: Sequence[Part]) -> Iterator[Part]:
    for part in parts:
        yield from _leaves(part.parts) if isinstance(part, Group) else [part]


def _files(parts: list[Part], drawn: dict[Figure, dict[str, bytes]]) -> Iterator[tuple[str, bytes]]:
    for part in parts:
        if isinstance(part, Table) and part.name:
            yield f"tables/{part.name}.md", part.markdown().encode()
            yield f"tables/{part.name}.tex", part.latex().encode()
        elif isinstance(part, Figure) and part.name:
            yield from ((f"figures/{part.name}.{kind}", file) for kind, file in drawn[part].items())
