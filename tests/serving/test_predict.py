"""Next partners, from the model that a sweep selected."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import tgsweep
from tests.support import ALL, VARIANTS, small_spec
from tgsweep.checks.harness import NODES, dataset, dataset_of, stepper_of, stream, trained
from tgsweep.cli import app
from tgsweep.data.sources import DatasetConfig
from tgsweep.data.tables.times import Clock
from tgsweep.evaluation.protocol import EvalProtocol
from tgsweep.evaluation.steps import run_to_end
from tgsweep.graph.events import Events
from tgsweep.models.catalog import MODELS
from tgsweep.serving.new_events import append_events
from tgsweep.serving.predictor import Predictor
from tgsweep.trial.spec import Job


def brief_spec(variant, **params):
    known = small_spec(variant).params
    return small_spec(
        variant, **{key: each for key, each in {"epochs": 1, **params}.items() if key in known}
    )


def newer(whole, rows):
    events = Events.from_rows(**rows)
    return replace(whole.stream, events=events)


@pytest.mark.parametrize("variant", sorted(MODELS.keys() & VARIANTS.keys()))
def test_after_newer_events_it_scores_as_the_evaluator_would_have(variant):
    """Times 37 and 38 are the newer events. Each timestamp has over 20, so it is a window."""
    rows = stream()
    rows["time"][:300] = np.arange(300) * 34 // 300
    rows["time"][300:] = 34 + np.arange(200) * 6 // 200
    spec, whole = brief_spec(variant), dataset(rows)
    known, late = (
        {key: column[kept] for key, column in rows.items()}
        for kept in (rows["time"] < 37, (rows["time"] >= 37) & (rows["time"] < 39))
    )
    checkpoint = trained(spec, whole).checkpoint
    test = Job(spec, (EvalProtocol(split="test", negatives=ALL),), checkpoint)
    expected = run_to_end(stepper_of(test, whole)).evaluations[0][1]
    expected = expected.select(expected.time == 39)

    clock, config = Clock(0, 36, 1, False), DatasetConfig(name="x")
    longer = append_events(dataset(known).stream, clock, config, newer(whole, late))
    forecast = Predictor(spec, checkpoint, dataset(known), longer.stream, longer.moved)
    found = forecast.partners(expected.src, 0, 39, NODES, only_new=False)

    scores = [
        each.score[each.node == dst][0] for each, dst in zip(found, expected.dst, strict=True)
    ]
    assert scores == pytest.approx(expected.score, abs=1e-5)


@pytest.mark.parametrize("variant", sorted(MODELS.keys() & VARIANTS.keys()))
@pytest.mark.parametrize("bipartite", [False, True])
def test_every_model_takes_new_nodes(variant, bipartite):
    rows = stream(features=0)
    if bipartite:
        rows |= {"src": rows["src"] % 10, "dst": 10 + rows["dst"] % 20}
    data, spec = (
        dataset_of(rows, NODES, first_destination=10 * bipartite),
        brief_spec(variant, batch_size=400),
    )
    checkpoint = trained(spec, data).checkpoint
    added = replace(
        data.stream,
        events=Events.from_rows(np.array([0]), np.array([1]), np.array([41])),
        labels=np.array(["sender", "receiver"], object),
        first_destination=int(bipartite),
    )

    longer, _, moved = append_events(
        data.stream, Clock(0, 39, 1, False), DatasetConfig(name="x"), added
    )
    longer = replace(longer, node_features=None)
    forecast = Predictor(spec, checkpoint, data, longer, moved)
    own, old = forecast.partners(
        np.array([list(longer.labels).index("sender"), 3]), 0, 42, 99, False
    )

    assert longer.labels[own.node[own.seen_before]].tolist() == ["receiver"]
    assert longer.labels[moved].tolist() == data.stream.labels.tolist()
    if variant in ("jodie", "dyrep", "tgn", "static", "edgebank"):  # strangers cannot reach these
        [before] = Predictor(spec, checkpoint, data, data.stream, np.arange(NODES)).partners(
            np.array([3]), 0, 42, 99, False
        )
        now = dict(zip(longer.labels[old.node], old.score, strict=True))
        assert [now[name] for name in data.stream.labels[before.node]] == pytest.approx(
            before.score, abs=1e-5
        )


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder, draw = tmp_path_factory.mktemp("predict"), np.random.default_rng(0)
    src = draw.integers(12, size=400)
    names = np.array(["007", "7", "=cmd()", "-1", *"abcdefgh"])
    pd.DataFrame(
        {
            "who": names[src],
            "whom": names[(src + draw.integers(1, 3, size=400)) % 12],
            "kind": draw.choice(["likes", "calls"], 400),
            "date": pd.date_range("1969-12-01", periods=400, freq="6h"),
        }
    ).to_csv(folder / "mail.csv", index=False)
    mail = {"path": str(folder / "mail.csv"), "columns": {"src": "who", "dst": "whom"}}
    facts = {**mail["columns"], "rel": "kind"}
    config = {
        "datasets": [
            mail,
            {**mail, "name": "daily", "discretise": 86_400, "undirected": True},
            {**mail, "name": "facts", "columns": facts, "inverse": True},
        ],
        "models": ["random", {"name": "edgebank-rx", "label": "edgebank"}],
        "resources": {"workers": 1},
    }
    return tgsweep.launch(config, out=folder / "sweep", address="local", mlflow=False).path


def partners(table):
    return table[table["score"] > 0]["dst"].tolist()


@pytest.mark.xdist_group("ray")
def test_it_speaks_in_the_user_s_ids_and_times(sweep):
    table = tgsweep.predict(sweep, ["007", 7], dataset="mail", k=3)

    assert (table.attrs["model"], table.attrs["time"]) == ("edgebank", "1970-03-11")
    assert table[:3].values.tolist() == [
        ["007", 1, "7", 1.0, 1, True],
        ["007", 2, "=cmd()", 1.0, 1, True],
        ["007", 3, "-1", 0.0, 8, False],
    ]
    assert not tgsweep.predict(sweep, dataset="mail", only_new=True)["seen_before"].any()
    command = ["predict", str(sweep), "007", "--dataset", "mail", "-k", "3", "--out", "-"]
    written = pd.read_csv(io.StringIO(CliRunner().invoke(app, command).stdout), dtype=str)
    assert written["dst"].tolist() == ["7", "'=cmd()", "-1"]


@pytest.mark.xdist_group("ray")
def test_newer_events_are_read_as_the_dataset_s_were(sweep):
    Path("newer.csv").write_text("date;whom;who;kind\n15 Mar 1970;007;zoe;calls\n")

    def ask(source, dataset, **options):
        return tgsweep.predict(sweep, source, dataset=dataset, after="newer.csv", **options)

    assert partners(ask("zoe", "mail")) == ["007"]
    assert "zoe" not in partners(ask("007", "mail"))
    assert "zoe" in partners(daily := ask("007", "daily", time="1970-03-20"))
    assert daily.attrs["time"] == "step 109"
    assert "zoe" in partners(ask("007", "facts", relation="inverse of calls"))
    assert partners(ask("zoe", "facts", relation="likes")) == []


@pytest.mark.xdist_group("ray")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": None}, "choose a dataset: mail, daily, facts"),
        ({"sources": "0077"}, "no source is called '0077'; did you mean '007'"),
        ({"model": "edgebnak"}, "did you mean 'edgebank'"),
        ({"dataset": "facts"}, "choose one of its 4 relations"),
        ({"time": "1970-01-01"}, "not after the last event so far, at 1970-03-10 18:00"),
        ({"time": 5}, "times are dates, not numbers"),
        ({"after": pd.DataFrame({"who": ["a"], "whom": "b", "date": "1970-03-01"})}, "not after"),
        ({"k": 0}, "at least 1"),
    ],
)
def test_a_bad_question_is_refused_with_the_cause(sweep, options, message):
    with pytest.raises(tgsweep.InputError, match=message):
        tgsweep.predict(sweep, **{"dataset": "mail"} | options)


def test_newer_ids_that_are_written_as_floats_are_no_new_nodes():
    known = dataset(stream()).stream
    known = replace(known, labels=np.arange(NODES).astype(str).astype(object))
    late = replace(known, events=Events.from_rows([0], [1], [99], None, known.events.features[:1]))
    late = replace(late, labels=known.labels + ".0")

    longer = append_events(known, Clock(0, 50, 1, False), DatasetConfig(name="x"), late).stream

    assert longer.labels.tolist() == known.labels.tolist()
