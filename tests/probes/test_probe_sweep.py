"""Probes as part of a config: the plan, and the scorecard drawn from their measurements."""

from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.support import write_events
from tgsweep.cli import app
from tgsweep.errors import InputError
from tgsweep.probes.catalog import PROBES
from tgsweep.reduce.scorecard import judge
from tgsweep.sweep.config.loading import load_config
from tgsweep.sweep.planning.cells import load_datasets
from tgsweep.sweep.planning.probe_cases import plan_probes


def planned(**config):
    settings = load_config({"models": ["edgebank", "tgn"], **config})[1]
    return plan_probes(settings, list(load_datasets(settings)))


def test_the_paper_s_study_is_counted_before_its_files_are_there(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("TGSWEEP_DATA", raising=False)

    dry = CliRunner().invoke(app, ["launch", "probes", "--dry-run"])

    assert dry.exit_code == 0
    assert "uci: not checked" in dry.stdout
    assert "12,460 trials in all" in dry.stdout
    assert not Path("sweeps").exists()


def test_a_probe_sets_what_it_must_and_leaves_the_rest():
    probes = [
        {"name": "density", "ratios": 4, "runs": 2, "params": {"epochs": 3}},
        {"name": "recency", "seeds": 1},
    ]
    tgn = {"name": "tgn", "params": {"lr": [0.1, 0.2], "negative_ratio": [1, 2]}}

    density, recency = planned(models=["edgebank", tgn], probes=probes)

    assert [(each.model.params, each.seeds) for each in density.case_models] == [
        ({}, [None]),
        ({"lr": (0.1, 0.2), "negative_ratio": 4, "epochs": 3, "replace": "both"}, [0, 1]),
    ]
    assert recency.case_models[1].model.params["stop_on"] == "loss"
    assert density.case.dataset == "generated"


def test_the_paper_s_batches_come_without_its_library_s_masking():
    settings = load_config(
        {
            "datasets": [str(write_events("e.csv"))],
            "models": "tgn",
            "probes": "direction",
            "protocol": "dyglib",
        }
    )[1]

    data = plan_probes(settings, list(load_datasets(settings)))[1].build(settings)

    assert (data.probe_training.cuts_timestamps, data.probe_training.negatives, data.held_out) == (
        True,
        "directed",
        None,
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({}, "datasets: this key is required"),
        ({"probes": "recncy"}, r"probes\[0\]: unknown probe 'recncy'; did you mean 'recency'"),
        ({"probes": {"name": "recency", "step": 3}}, r"probes\[0\].*did you mean 'steps'"),
        ({"probes": {"name": "recency", "steps": 1}}, r"probes\[0\].steps: .*greater"),
        ({"probes": {"name": "recency", "models": ["edgebank", "tgm"]}}, "did you mean 'tgn'"),
        ({"probes": {"name": "recency", "models": "tgn"}}, "no dataset or probe runs it"),
        ({"probes": {"name": "recency", "datasets": "uci"}}, "unknown dataset 'uci'"),
        ({"probes": {"name": "recency", "params": {"epoch": 3}}}, "did you mean 'epochs'"),
        ({"probes": {"name": "recency", "params": {"epochs": 0}}}, "tgn: params: epochs"),
        ({"probes": ["recency", {"name": "recency", "seeds": 1}]}, "two entries run edgebank"),
        (
            {"probes": {"name": "recency", "params": {"stop_on": "validation"}}},
            "sets stop_on itself",
        ),
        ({"probes": "recency", "evaluation": {"history": "frozen"}}, "evaluation has no effect"),
        ({"probes": {"name": "homophily", "nodes": 20}}, "hardly any"),
        ({"probes": {"name": "homophily", "nodes": 100_000}}, "over the limit"),
        ({"probes": {"name": "homophily", "seeds": 1000, "runs": 1000}}, "1,000,000 trials"),
        (
            {"probes": {"name": "recency", "params": {"second_pass": "batch"}}, "models": "dimnet"},
            "leaks",
        ),
        ({"datasets": {"generator": "conversations", "probe_step": 9}}, "no effect without"),
    ],
)
def test_a_bad_probe_entry_is_explained(config, message):
    with pytest.raises(InputError, match=message):
        planned(**config)


def test_a_verdict_is_on_the_mean_over_graphs_and_says_how_far_runs_differ():
    values = {(0, 0): 0.7, (0, 1): 0.5, (1, 0): 0.4, (1, 1): 0.6}
    about = {"dataset": "g", "variant": "", "size": None, "measure": "lead", "pairs": 9}
    rows = [
        {**about, "data_seed": graph, "seed": run, "value": value}
        for (graph, run), value in values.items()
    ]

    row = judge(PROBES["recency"], rows)

    assert (row["verdict"], row["runs"], row["agreement"]) == ("yes", 4, 0.75)
    assert [row[key] for key in ("value", "sd_graphs", "sd_training")] == pytest.approx(
        [0.55, 0.1 / 2**0.5, 0.2 / 2**0.5]
    )
