"""Models in users' files: how they are found, named, checked and carried to workers."""

import shutil
import sys
from contextlib import chdir
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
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
from tgsweep.models.plugins import registry
from tgsweep.models.plugins.naming import resolve
from tgsweep.models.plugins.registry import entry_of
from tgsweep.models.plugins.source import ModelSource
from tgsweep.models.plugins.syntax import fingerprint
from tgsweep.models.plugins.user_models import built_small
from tgsweep.store.folder import SweepFolder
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


READER = """
import importlib, sys
from pathlib import Path
import numpy as np, torch, tgsweep
HERE = Path(__file__).parent
{top}
class Reader(tgsweep.Model):
    def __init__(self, config, graph):
        super().__init__(config, graph)
        self.value = {built}
    def score(self, past, queries):
        {late}
        return torch.full(queries.candidates.shape, float(self.value))
"""


def reader(top="", built="0", late="pass"):
    write("project/reader.py", READER.format(top=top, built=built, late=late))
    return code_of("project/reader.py:Reader")


def code_of(model):
    return entry_of(resolve(model, Path())[1]).code


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def score_of(code):
    """The model's score, in a process that knows only what a sweep folder stores."""
    registry._USER_MODELS.pop(code.id, None)
    stored = registry.register(ModelSource.model_validate_json(code.model_dump_json()))
    model = built_small(entry_of(stored).load(), tgsweep.ModelConfig())
    return model.score(None, SimpleNamespace(candidates=np.zeros(1))).item()


def test_comments_docstrings_layout_and_the_script_leave_the_id_alone():
    first = reader("A = f'{1:>{2}}' 'b'", "(1 + 2) * 3")
    script = "\nif __name__ == '__main__':\n    tgsweep.launch('grid')"

    edited = reader('"""Hello."""\nA = f"{1:>{2}}b"  # why' + script, "((1+2)\n * 3)")

    assert (edited.id, "# why" in edited.files["reader.py"]) == (first.id, True)
    others = ["1 + 2 * 3", "(1 + 2) * 3.0", "(True + 2) * 3"]
    assert first.id not in {reader("A = f'{1:>{2}}b'", built).id for built in others}
    assert fingerprint("'a'\nx = __doc__") != fingerprint("'b'\nx = __doc__")
    assert fingerprint("if a:\n b\nc") != fingerprint("if a:\n b\n c")


def test_the_id_is_the_same_in_every_python_and_release():
    text = "import a\nclass A[T]:\n def f(s, *, k=None): return {**s, 0: f'{k!r:>{s}}é' u'x'}, ..."
    stored = SweepFolder(Path(__file__).parents[1] / "formats/2-every-model")
    [old] = (path.stem for path in stored.path.glob("models/*.json"))

    assert fingerprint(text) == "08e00c0f845f8660"
    assert registry.register(stored.code(old)) == old


@pytest.mark.parametrize(
    ("top", "built", "late"),
    [
        ("sys.path.insert(0, str(HERE.parent / 'lab'))\nimport helper", "helper.VALUE", "pass"),
        ("from kit.inner import VALUE", "VALUE", "pass"),
        ("", "importlib.import_module('kit.' + 'inner').VALUE", "pass"),
        ("sys.path.append('lab')", "0", "import helper; self.value = helper.VALUE"),
    ],
)
def test_a_local_module_from_elsewhere_is_in_the_id_and_travels(top, built, late, monkeypatch):
    write("lab/helper.py", "from kit.inner import VALUE")
    write("path/kit/inner.py", "from .base import VALUE")
    monkeypatch.syspath_prepend(Path("path").absolute())
    codes = []
    for text in ("VALUE = 1", "VALUE = 1  # one", "VALUE = 2"):
        write("path/kit/base.py", text)
        codes.append(reader(top, built, late))
    shutil.rmtree("lab")
    shutil.rmtree("path")

    assert codes[0].id == codes[1].id != codes[2].id
    assert [score_of(code) for code in codes] == [1, 1, 2]
    assert (codes[0].data, {"helper", "kit"} & sys.modules.keys()) == ((), set())


def test_local_code_that_cannot_travel_is_checked_where_it_is(monkeypatch):
    write("project/clash.py", "VALUE = 5")
    write("path/clash.py", "VALUE = 1")
    write("path/outer.py", "from clash import VALUE")
    monkeypatch.syspath_prepend(Path("path").absolute())

    first = reader("import clash, outer", "clash.VALUE + outer.VALUE")
    assert score_of(first) == 6
    write("path/clash.py", "VALUE = 2")

    assert reader("import clash, outer", "clash.VALUE + outer.VALUE").id != first.id
    with pytest.raises(tgsweep.InputError, match=r"clash\.py has changed"):
        score_of(first)
    del sys.modules["clash"], sys.modules["outer"]


@pytest.mark.parametrize(
    ("top", "built"),
    [("A = np.loadtxt(HERE / '../data/a.txt')", "A"), ("", "(HERE / 'a.txt').read_text()")],
)
def test_a_data_file_is_in_the_id_and_travels(top, built):
    codes = []
    for place, text in (("one", "1"), ("two", "1"), ("two", "2")):
        write(f"{place}/project/a.txt", text)
        write(f"{place}/data/a.txt", text)
        with chdir(place):
            codes.append(reader(top, built))
    shutil.rmtree("one")

    assert codes[0].id == codes[1].id != codes[2].id
    assert [score_of(code) for code in codes] == [1, 1, 2]


@pytest.mark.parametrize(
    ("file", "top", "built", "late"),
    [
        ("a.txt", "", "open('a.txt').read()", "pass"),
        ("project/.env", "", "(HERE / '.env').read_text()", "pass"),
        ("project/big.txt", "", "(HERE / 'big.txt').read_text()", "pass"),
        ("project/a.txt", "", "1\n    data_files = ['*.txt']", "open(HERE / 'a.txt').close()"),
        ("a.safetensors", "NAME = 'a.safetensors'", "1", "pass"),
    ],
)
def test_a_file_that_is_read_in_place_must_not_change_after_the_launch(file, top, built, late):
    write(file, "1" + " " * 5_000_000 * ("big" in file))
    first = reader(top, built, late)
    assert score_of(first) == 1

    write(file, "2")

    with pytest.raises(tgsweep.InputError, match="has changed since the sweep was launched"):
        score_of(first)
    assert reader(top, built, late).id != first.id


@pytest.mark.parametrize(
    ("late", "message"),
    [
        ("np.loadtxt('project/a.txt')", r"reads .*a\.txt, which .* `data_files`"),
        ("open(HERE / 'a.txt')", r"reads .*a\.txt, which .* `data_files`"),
        ("sys.path.append('lab'); import helper", "imports helper, which its id does not cover"),
    ],
)
def test_a_file_that_the_id_leaves_out_cannot_be_used_later(late, message, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    write("project/a.txt", "1")
    write("lab/helper.py", "")

    with pytest.raises(tgsweep.InputError, match=message):
        score_of(reader(late=late))


def test_what_a_model_writes_and_what_libraries_read_is_no_input():
    own = "Path('t').write_text('3'); self.value = Path('t').read_text(); open('log', 'a').close()"
    libraries = "import traceback; traceback.format_stack(); open(np.__file__).close()"

    code = reader(libraries, "open('log', 'a').close()", f"{own}; {libraries}")

    assert (code.data, score_of(code)) == ((), 3)


@pytest.mark.parametrize(("listed", "message"), [("['b*']", "no file matches"), ("3", "a list")])
def test_bad_data_files_are_refused(listed, message):
    with pytest.raises(tgsweep.InputError, match=message):
        reader(built=f"0\n    data_files = {listed}")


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
        "TABLE = open(base.__file__.replace('.py', '.txt')).read()\n"
        "class Bank(EdgeBank):\n    pass\n"
    )
    Path("site/lab/base.txt").touch()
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
    assert tgsweep.available("bank").equals(tgsweep.available("edgebank"))
    Path("site/lab/base.py").write_text("changed = True")
    changed = entry("bank").key
    Path("site/lab/base.txt").write_text("changed")
    assert len({installed.key, changed, entry("bank").key}) == 3


@pytest.mark.xdist_group("ray")
def test_it_is_tuned_and_probed_in_a_running_session_by_workers_that_lack_its_file():
    write("parts/start.txt", "0.5")
    write("parts/weights.py", "START = float(open(__file__[:-10] + 'start.txt').read())")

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
    queries = sweep.tables.results.query("split == 'test'")["count"].max()
    assert predictions["negatives"].value_counts().to_dict() == {"all": queries, "random": queries}


def test_list_shows_all_that_a_config_can_name():
    everything, tgn = (CliRunner().invoke(app, ["list", *more]).stdout for more in ([], ["tgn"]))

    assert all(name in everything for name in ("cogntke", "tgbl-wiki", "homophily", "probes-quick"))
    assert "{low: 0.0001, high: 0.003, log: true}" in tgn
    assert CliRunner().invoke(app, ["list", "modles"]).exit_code == 2
