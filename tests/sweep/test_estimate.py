"""`--estimate`, on a clock that the model itself advances, so that no test depends on speed."""

from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

import tgsweep
from tgsweep.checks.harness import small_params
from tgsweep.cli import app
from tgsweep.models.catalog import MODELS
from tgsweep.probes.catalog import PROBES
from tgsweep.trial import timing

CLOCKED = """
import torch
import tgsweep
from tgsweep.trial import timing

class Clocked(tgsweep.Model):
    class Config(tgsweep.PairwiseConfig):
        cost: float = 1.0  # seconds for a pair, and thrice that in training

    scale = "logit"

    def __init__(self, config, graph):
        super().__init__(config, graph)
        self.bias = torch.nn.Parameter(torch.zeros(graph.nodes))

    def score(self, past, queries):
        pairs = queries.candidates.numel()
        timing.thread_time.now += self.config.cost * pairs * (3 if self.training else 1)
        return self.bias[queries.candidates]
"""
ONE_NEGATIVE = {"evaluation": {"negatives": "random"}}
STREAM = {"generator": "conversations", "nodes": 50, "events": 2000}


@pytest.fixture
def clocked(monkeypatch):
    def clock():
        return clock.now

    clock.now = 0.0
    monkeypatch.setattr(timing, "thread_time", clock)
    Path("clocked.py").write_text(CLOCKED)
    return {"name": "clocked.py:Clocked", "params": {"epochs": 10}}


def work(config, **options):
    return tgsweep.estimate(config, **options).table["seconds"].sum()


def test_it_counts_every_epoch_seed_configuration_and_graph(clocked):
    config = {"datasets": [STREAM], "models": [clocked], "seeds": 2, **ONE_NEGATIVE}
    epoch, test = 2 * (3 * 1400 + 300), 2 * 600  # pairs: each event has a negative
    searched = clocked | {"params": {"epochs": 10, "cost": [1, 2, 6]}}

    assert work(config) == pytest.approx(2 * (10 * epoch + test), rel=0.01)
    assert work(config, epochs=4) == pytest.approx(2 * (4 * epoch + test), rel=0.01)
    assert work(config, epochs=99) == pytest.approx(work(config), rel=0.001)
    assert work(config | {"models": [searched]}) == pytest.approx(
        2 * (9 * 10 * epoch + 3 * test), rel=0.01
    )
    assert work(config | {"datasets": [STREAM | {"seeds": 3}]}) == pytest.approx(
        3 * work(config), rel=0.01
    )


def test_a_probe_of_all_pairs_is_counted_without_being_taken(clocked):
    probe = {"name": "homophily", "nodes": 300, "steps": 5, "seeds": 1, "likely": 0.01}

    seconds = work({"models": [clocked], "seeds": 1, "probes": [probe]}, epochs=1)

    assert 2 * 300**2 < seconds < 2.6 * 300**2, "two graphs, and little training"
    assert timing.thread_time.now < 300**2 / 100


def test_one_long_trial_is_not_divided_among_workers(clocked):
    found = tgsweep.estimate({"datasets": [STREAM], "models": [clocked], "seeds": 1})

    assert found.seconds >= found.table["seconds"].sum()


def test_every_model_and_probe_can_be_timed_and_the_callers_state_is_kept(monkeypatch):
    monkeypatch.setattr(timing, "_GROWTH", 1000)
    models = [{"name": name, "params": small_params(MODELS[name].config)} for name in MODELS]
    graph = {"generator": "recurrence", "entities": 30, "timestamps": 10, "facts": 5}
    before = torch.get_rng_state(), torch.get_num_threads()
    small = {
        "homophily": {"nodes": 40, "steps": 5, "likely": 0.2, "unlikely": 0.05},
        "preferential_attachment": {"nodes": 60, "steps": 5, "edges": 20},
        "density": {"ratios": 2},
        "persistence": {"repeats": 10},
        "periodicity": {"repeats": 10, "periods": 2},
    }
    probes = [{"name": name, **small.get(name, {})} for name in PROBES]

    by_model = tgsweep.estimate({"datasets": [graph], "models": models}).table
    by_probe = tgsweep.estimate({"models": ["edgebank"], "probes": probes}).table

    assert by_model["model"].tolist() == list(MODELS)
    assert by_probe["dataset"].tolist() == [f"{name} probe" for name in PROBES]
    assert (by_model["seconds"] > 0).all()
    assert (by_probe["seconds"] > 0).all()
    assert torch.equal(torch.get_rng_state(), before[0])
    assert torch.get_num_threads() == before[1]


def test_the_command_prints_it_and_writes_nothing(clocked):
    config = {"datasets": [STREAM], "models": [clocked], "seeds": 1, **ONE_NEGATIVE}
    Path("study.yaml").write_text(str(config))

    result = CliRunner().invoke(app, ["launch", "study.yaml", "--estimate", "--epochs", "2"])

    assert result.exit_code == 0, result.output
    assert "5.3 h of work" in " ".join(result.output.split())
    assert not Path("sweeps").exists()
    assert CliRunner().invoke(app, ["launch", "study.yaml", "--epochs", "2"]).exit_code == 2


def test_a_model_that_raises_is_named(clocked):
    Path("clocked.py").write_text(CLOCKED.replace("numel()", "numel() // 0"))

    with pytest.raises(tgsweep.InputError, match="Clocked fails on conversations: ZeroDivision"):
        tgsweep.estimate({"datasets": [STREAM], "models": [clocked]})
