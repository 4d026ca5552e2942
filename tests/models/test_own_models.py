"""Models in users' files: how they are found, named, checked and carried to workers."""

import shutil
import sys
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import tgsweep
from tests.support import write_events
from tgsweep.checks.contract import CHECKS, CheckFailedError
from tgsweep.checks.harness import ModelUnderTest, dataset, predict, small_params, stream
from tgsweep.checks.recording import record
from tgsweep.cli import app
from tgsweep.data.shards import EvalSet, Shard
from tgsweep.errors import CaptureError
from tgsweep.evaluation.steps import eager_pass, run_to_end
from tgsweep.sweep.config.loading import load_config
from tgsweep.sweep.launchers.cluster import Cluster
from tgsweep.sweep.progress import Listener
from tgsweep.training.capture import CapturedPasses
from tgsweep.training.loop import train
from tgsweep.trial.run import build_model
from tgsweep.trial.spec import TrialSpec

MODELS = """
import random
import torch
import tgsweep
from tgsweep.models.stream.recurrent import JODIE
from parts.weights import START

class Sound(tgsweep.Model):
    search_space = {"lr": (0.1, 0.01)}
    def __init__(self, config, graph):
        super().__init__(config, graph)
        self.weight = torch.nn.Parameter(torch.tensor(START))
    def score(self, past, queries):
        import parts.weights
        met = past.has_met(queries.src[:, None], queries.rel[:, None], queries.candidates)
        return self.weight * (met.float() - parts.weights.START)

class Peeks(Sound):
    def score(self, past, queries):
        return super().score(tgsweep.History(past._index, past.until + 1), queries)

class Mutates(Sound):
    def __init__(self, config, graph):
        super().__init__(config, graph)
        self.register_buffer("asked", torch.zeros(graph.nodes))
    def score(self, past, queries):
        self.asked[queries.src] = 1
        return super().score(past, queries)

class Remembers(Sound):
    calls = 0
    def score(self, past, queries):
        self.calls += 1
        return super().score(past, queries) + self.calls

class Batched(Sound):
    def score(self, past, queries):
        scores = super().score(past, queries)
        return scores - scores.mean()

class Unseeded(Sound):
    def score(self, past, queries):
        return super().score(past, queries) * random.random()

class Rounds(Sound):
    def score(self, past, queries):
        last = past.neighbors(queries.candidates, 1).time[..., 0]
        return self.weight * (last.float() - queries.time[:, None].float())

class Counts(tgsweep.Model):
    def __init__(self, config, graph):
        super().__init__(config, graph)
        self.seen = torch.zeros(graph.nodes)
    def observe(self, events):
        self.seen.index_add_(0, events.dst, events.valid.float())
    def score(self, past, queries):
        return self.seen[queries.candidates]

class Waits(Sound):
    capturable = True
    def score(self, past, queries):
        return super().score(past, queries) * (1 + 0 * queries.src.max().item())

class Captured(Sound):
    capturable = True

class KeepsACounter(Sound):
    capturable, calls = True, 0
    def score(self, past, queries):
        self.calls += 1
        return super().score(past, queries) + self.calls

class CountsPadding(Sound):
    capturable = True
    def __init__(self, config, graph):
        super().__init__(config, graph)
        self.register_buffer("seen", torch.zeros(graph.nodes))
    def observe(self, events):
        self.seen.index_add_(0, events.dst, torch.ones_like(events.dst).float())

class ReplacesItsBuffer(CountsPadding):
    capturable = True
    def observe(self, events):
        self.seen = self.seen.index_add(0, events.dst, events.valid.float())

class Flat(Sound):
    def score(self, past, queries):
        return super().score(past, queries)[:, 0]

class Raises(Sound):
    def score(self, past, queries):
        return queries.nothing

class Untrained(Sound):
    Config = tgsweep.ModelConfig

class Incomplete(Sound):
    class Config(tgsweep.PairwiseConfig):
        size: int

class Derived(JODIE):
    pass

NotAModel = int
"""


@pytest.fixture(autouse=True)
def files(own_folder):
    Path("parts").mkdir()
    Path("parts/weights.py").write_text("START = 0.5\n")
    Path("mine.py").write_text(MODELS)
    write_events("events.csv")


def entry(model, config="", **params):
    content = {"datasets": "events.csv", "models": [{"name": model, "params": params}]}
    return load_config(config or content)[1].models[0]


def spec_of(name):
    model = entry(f"mine.py:{name}")
    params = model.resolve(small_params(model.config))
    return TrialSpec(data="", model=model.key, params=params, seed=0)


@pytest.mark.parametrize("name", ["Captured", "Derived"])
def test_a_sound_model_passes(name):
    assert tgsweep.check(f"mine.py:{name}")["verdict"].tolist() == ["passed"] * len(CHECKS)


@pytest.mark.parametrize(
    ("name", "failed", "explanation"),
    [
        ("Peeks", {"future", "crowd", "frozen", "chance"}, "It peeks"),
        ("Mutates", {"state"}, "`score` changed asked"),
        ("Batched", {"batch"}, "in a batch and"),
        ("Flat", {"runs"}, "shaped like `queries.candidates`"),
        ("Raises", {"runs"}, "no attribute 'nothing' (mine.py, line "),
    ],
)
def test_the_command_catches_and_explains_a_faulty_model(name, failed, explanation):
    result = CliRunner().invoke(app, ["check", f"mine.py:{name}", "--set", "lr=0.02"])

    found = {line.split()[1] for line in result.stdout.splitlines() if line.startswith("FAILED")}
    assert (result.exit_code, failed <= found, explanation in result.stdout) == (1, True, True)
    assert len(found & {"future", "state", "batch", "runs"}) == 1 or name == "Batched"


@pytest.mark.parametrize(
    ("name", "check"),
    [
        ("Remembers", "state"),
        ("Unseeded", "seeds"),
        ("Rounds", "times"),
        ("Counts", "checkpoint"),
        ("Counts", "reset"),
        ("Waits", "capture"),
    ],
)
def test_each_check_can_fail(name, check):
    with pytest.raises(CheckFailedError):
        CHECKS[check](ModelUnderTest(spec_of(name), rounding=1e-5))


def train_with(make_pass, name):
    spec, shard = spec_of(name), Shard.build(dataset(stream()))
    eval_set = EvalSet.build(shard, "val", spec.validation.negatives)
    training = train(build_model(spec, shard), shard, eval_set, spec.validation, 0, make_pass)
    return run_to_end(training)[0]


@pytest.mark.parametrize(("name", "captured"), [("Captured", True), ("Sound", False)])
def test_only_a_model_that_can_be_captured_is(name, captured):
    passes = CapturedPasses(record)

    tried, eager = train_with(passes, name), train_with(eager_pass, name)

    assert bool(passes.replays) == captured
    assert tried.curve[-1].loss == pytest.approx(eager.curve[-1].loss, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("Waits", "_local_scalar_dense waits for the GPU"),
        ("KeepsACounter", "differ in the loss"),
        ("ReplacesItsBuffer", "replaces seen instead of changing it in place"),
        ("CountsPadding", "differ in seen"),
    ],
)
def test_a_model_that_capture_would_change_is_refused_before_any_replay(name, reason):
    passes = CapturedPasses(record)

    with pytest.raises(CaptureError, match=reason):
        train_with(passes, name)

    assert passes.replays == 0


def test_a_model_built_on_a_layer_of_torch_geometric_passes():
    shutil.copy(Path(__file__).parents[1] / "own_models.py", "own.py")

    assert tgsweep.check("own.py:Geometric")["verdict"].tolist() == ["passed"] * len(CHECKS)


def test_a_subclass_with_scores_of_its_own_is_ranked_by_them():
    Path("changed.py").write_text(
        "from tgsweep.models.signalrank.model import SignalRank\n"
        "class Flat(SignalRank):\n"
        "    def score(self, past, queries):\n"
        "        return 0 * super().score(past, queries)\n"
    )
    model = entry("changed.py:Flat")
    spec = TrialSpec(data="", model=model.key, params={"epoch_steps": 1}, seed=0)

    found = predict(spec, dataset(stream(features=0)), negatives="all")

    assert (found.tied == found.rivals).all()


def test_its_id_follows_its_code_and_what_that_imports_but_not_its_place():
    first = entry("mine.py:Sound", lr="search")
    shutil.copytree(".", "../moved", dirs_exist_ok=True)
    Path("../moved/mine.py").write_bytes(b"\xef\xbb\xbf" + MODELS.replace("\n", "\r\n").encode())
    Path("../moved/study.yaml").write_text("datasets: [events.csv]\nmodels: [mine.py:Sound]")
    Path("unrelated.py").write_text("x = 1")
    assert entry("", "../moved/study.yaml").key == entry("mine.py:Sound").key == first.key
    assert (first.label, first.space) == ("Sound", {"lr": (0.1, 0.01)})

    before = spec_of("Sound")
    Path("parts/weights.py").write_text("START = 2.0\n")
    after = spec_of("Sound")

    shard = Shard.build(dataset(stream()))
    assert before.id != after.id
    assert [build_model(each, shard).weight.item() for each in (before, after)] == [0.5, 2.0]
    assert not {"mine", "parts"} & sys.modules.keys()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("mnie.py:Sound", "no such file: .*did you mean 'mine.py'"),
        ("mine.py", "name the class too"),
        ("mine.py:Sond", "unknown class 'Sond'; did you mean 'Sound'"),
        ("mine.py:NotAModel", "subclass of tgsweep.Model"),
        ("mine.py:Untrained", "weights, which nothing would train"),
        ("mine.py:Incomplete", "Config.size needs a default"),
        ("broken.py:A", "broken.py: .*line 2"),
        ("needy.py:A", r"No module named 'not_installed' \(needy.py, line 1\)"),
        ("script.py:A", "__main__"),
        (type("InANotebook", (), {}), "%%writefile"),
    ],
)
def test_a_bad_model_is_refused_with_the_cause(model, message):
    Path("broken.py").write_text("x = 1\ndef (")
    Path("needy.py").write_text("import not_installed")
    Path("script.py").write_text("import tgsweep\ntgsweep.launch('grid')")

    with pytest.raises(tgsweep.InputError, match=message):
        entry(model)


def test_an_entry_point_adds_a_model_and_a_class_stands_for_its_file(monkeypatch):
    Path("site/lab").mkdir(parents=True)
    Path("site/lab/__init__.py").touch()
    Path("site/lab/models.py").write_text(
        "from tgsweep.models.heuristics import EdgeBank\nfrom . import base\n"
        "class Bank(EdgeBank):\n    pass\n"
    )
    Path("site/lab/base.py").touch()
    Path("site/lab-1.0.dist-info").mkdir()
    Path("site/lab-1.0.dist-info/METADATA").write_text("Name: lab\nVersion: 1.0\n")
    entry_points = Path("site/lab-1.0.dist-info/entry_points.txt")
    entry_points.write_text("[tgsweep.models]\nbank = lab.models:Bank\n")
    monkeypatch.syspath_prepend(Path("site").absolute())

    installed = entry("bank", window=0.5)

    assert (installed.label, installed.key[:5]) == ("bank", "Bank@")
    assert entry(import_module("lab.models").Bank).key == installed.key
    assert "bank" in tgsweep.available("models")["name"].tolist()
    assert tgsweep.available("bank")["parameter"].tolist() == ["window"]
    Path("site/lab/base.py").write_text("changed = True")
    assert entry("bank").key != installed.key


@pytest.mark.xdist_group("ray")
def test_it_is_tuned_and_probed_in_a_running_session_by_workers_that_lack_its_file():
    class Remover(Listener):
        def opened(self, folder):
            shutil.rmtree("parts")
            Path("mine.py").unlink()

    config = {
        "datasets": pd.read_csv("events.csv"),
        "models": [{"name": "mine.py:Sound", "params": {"lr": "search", "epochs": 2}}],
        "probes": [{"name": "persistence", "repeats": 10, "seeds": 1}],
        "seeds": 1,
        "resources": {"workers": 1},
    }
    with Cluster.find("local").connected():
        sweep = tgsweep.launch(config, mlflow=False, listener=Remover())
        assert sys.modules["ray"].is_initialized()

    assert sweep.tables.trials["state"].tolist() == ["done"] * 4
    assert sweep.tables.scorecard[["model", "verdict"]].values.tolist() == [["Sound", "yes"]]
    assert len(sweep.tables.calibration)
    predictions = sweep.predictions("Sound")
    assert set(predictions["src"]) <= set(config["datasets"]["src"])
    assert len(predictions) == sweep.tables.results.query("split == 'test'")["count"].max()


def test_list_shows_all_that_a_config_can_name():
    everything, tgn = (CliRunner().invoke(app, ["list", *more]).stdout for more in ([], ["tgn"]))

    assert all(name in everything for name in ("cogntke", "tgbl-wiki", "homophily", "probes-quick"))
    assert "{low: 0.0001, high: 0.003, log: true}" in tgn
    assert CliRunner().invoke(app, ["list", "modles"]).exit_code == 2
