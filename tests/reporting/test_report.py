"""The report, in a real browser and through a real TeX."""

import io
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from typer.testing import CliRunner

import tgsweep
from tests.support import write_events
from tgsweep.cli import app
from tgsweep.reporting.costs import importance
from tgsweep.store.folder import SweepFolder

pytestmark = pytest.mark.xdist_group("ray")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
ODD_DATA = "=1+1 <img src=x onerror=alert(1)> $a_b$ & 100% \\input{x} Zoë"
ODD_MODEL = '[x] </td><script>alert("#1")</script> ~^ --'


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    tiny = {"epochs": 2, "width": 4, "lr": [1e-3, 1e-2, 0.1, 1e30], "neighbors": [1, 4, 8]}
    drift = {"generator": "homophily", "regime": "break", "entities": 40, "classes": 4}
    config = {
        "datasets": [
            {"name": ODD_DATA, "path": write_events(folder / "events.csv")},
            {"name": "drift", **drift, "timestamps": 20, "facts": 20},
        ],
        "models": [
            "random",
            "edgebank",
            {"name": "static", "label": ODD_MODEL, "params": tiny, "datasets": [ODD_DATA]},
        ],
        "probes": [{"name": "persistence", "repeats": 10, "seeds": 1, "models": "edgebank"}],
        "seeds": 2,
        "evaluation": {"negatives": ["all", "random"], "history": ["online", "frozen"]},
    }
    return tgsweep.launch(config, out=folder / "sweep", address="local", mlflow=False).path


@pytest.fixture
def sweep(written):
    return Path(shutil.copytree(written, "sweep")).absolute()


def means(sweep, **chosen):
    results = pd.read_csv(sweep / "results.csv").query("split == 'test' and slice == 'all'")
    rows = results[results[list(chosen)].eq(list(chosen.values())).all(axis=1)]
    return rows.groupby(["dataset", "negatives", "history", "model"])["value"].mean()


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_a_browser_shows_the_results_without_an_error_or_a_request(sweep):
    messages, requests, address = [], [], (sweep / "report.html").as_uri()
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 375, "height": 700})
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: messages.append(what))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        page.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")
        rows = page.eval_on_selector_all(
            "[id^=leaderboard] tbody tr",
            "all => all.map(row => [row.closest('figure').id, row.innerText])",
        )
        drawn = page.eval_on_selector_all("img", "all => all.map(each => each.naturalWidth)")
        overflow = page.evaluate("document.documentElement.scrollWidth - innerWidth")
        text = page.inner_text("body")
        scripts = page.locator("script, img:not([src^=data])").count()

    assert (messages, scripts, overflow) == ([], 0, 0)
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert len(drawn) >= 12
    assert all(drawn)
    mrr, auroc = means(sweep, metric="mrr", negatives="all"), means(sweep, metric="auroc")
    expected = pd.concat([mrr, auroc])
    assert len(rows) == len(expected)
    for (dataset, negatives, history, model), value in expected.items():
        end = negatives + "-frozen" * (history == "frozen")
        [row] = [
            row
            for name, row in rows
            if name.endswith(end) and ("drift" in name) == (dataset == "drift") and model in row
        ]
        assert row.split("\t")[1].startswith(f"{value:.4f}")
    for said in (
        ODD_DATA,
        "6 trials failed",
        "95% interval",
        "never seen",
        "too thin",
        "of the oracle's",
    ):
        assert said in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
def test_every_table_and_figure_compiles_in_tex(sweep):
    tgsweep.report(sweep, pdf=True)
    tables, figures = (sorted(sweep.glob(pattern)) for pattern in ("tables/*.tex", "figures/*.pdf"))
    body = [rf"\input{{{each.relative_to(sweep)}}}\clearpage" for each in tables]
    body += [
        rf"\noindent\includegraphics[width=8cm]{{{each.relative_to(sweep)}}}\par"
        for each in figures
    ]
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (sweep / "paper.tex").write_text("\n".join([start, *body, r"\end{document}"]))

    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper"]
    run = subprocess.run(command, cwd=sweep, capture_output=True, text=True, errors="replace")

    assert run.returncode == 0, run.stdout[-2000:]
    assert len(figures) == len(list(sweep.glob("figures/*.svg"))) >= 12
    assert len(tables) == len(list(sweep.glob("tables/*.md"))) >= 20
    best = means(sweep, metric="mrr", negatives="all", history="online", model="edgebank")["drift"]
    table = (sweep / "tables/leaderboard-drift-all.tex").read_text()
    assert rf"\textbf{{{best.item():.4f}}}" in table


def test_a_model_keeps_its_colour_and_the_break_is_marked(sweep):
    charts = {path.stem: path.read_text() for path in sweep.glob("figures/*.svg")}

    for chart in charts.values():
        names = {each.text for each in ElementTree.parse(io.StringIO(chart)).iter()}
        assert ("edgebank" in names) == ("#e69f00" in chart)
    assert all(f">{mark}<" in charts["over-time-drift-all"] for mark in ("break", "val", "test"))


def test_it_is_rebuilt_as_it_was_and_can_be_cut_another_way(sweep):
    before = {name: (sweep / name).read_bytes() for name in ("report.html", "results.csv")}

    result = CliRunner().invoke(app, "report sweep --ties optimistic --metric hits@1")

    assert result.exit_code == 0
    table = (sweep / "tables/leaderboard-drift-all.md").read_text()
    assert "| model | Hits@1 |" in table
    assert "| random | **1.0000**" in table
    assert "best rank among tied" in (sweep / "tables/methods.md").read_text()
    assert "a constant score is perfect" in (sweep / "report.html").read_text()
    assert set(pd.read_csv(sweep / "results.csv")["ties"]) == {"optimistic", "expected"}
    tgsweep.report(sweep)
    assert {name: (sweep / name).read_bytes() for name in before} == before
    assert CliRunner().invoke(app, ["report", "sweep", "--ties", "fair"]).exit_code == 2


@pytest.mark.parametrize("kept", [0, 0.5, 0.9])
def test_an_unfinished_sweep_has_a_report_also_while_it_runs(sweep, kept):
    records = sorted(sweep.glob("trials/*.json"))
    for path in [*records[int(kept * len(records)) :], sweep / "results.csv"]:
        path.unlink()

    with SweepFolder(sweep).writing():
        tgsweep.report(sweep)

    assert "The sweep is unfinished" in (sweep / "report.html").read_text()
    assert not (sweep / "results.csv").exists()


def test_the_methods_state_the_protocol(sweep):
    methods = (sweep / "tables/methods.md").read_text()

    for said in (
        "drift (560 / 120 / 120 events, generated with 1 seed, counting each in both directions)",
        "a grid search over 12 configurations",
        "all candidate nodes, with other answers true at that time removed",
        "1 negative drawn uniformly from all candidate nodes, replacing the destination",
        "(online), or only the events before the evaluated split (frozen)",
        "expectation over all orders of tied candidates",
        "over 2 seeds",
        "cuts the test split into 12 consecutive blocks of time",
        "a draw of the error of the mean over seeds",
    ):
        assert said in methods


def test_importance_finds_the_parameter_that_matters():
    random = np.random.default_rng(0)
    rate, idle = (pd.Series(random.uniform(size=200)) for _ in range(2))
    kind = pd.Series(random.choice(["a", None], 200))
    values = 4 * rate + kind.isna() + random.normal(0, 0.1, 200)

    shares = [importance(each, values) for each in (rate, kind, idle)]

    assert shares == pytest.approx([0.79, 0.16, 0], abs=0.08)
