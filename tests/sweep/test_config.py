import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import tgsweep
from tests.support import write_events
from tgsweep.cli import app
from tgsweep.sweep.config.loading import bundled_configs, load_config
from tgsweep.sweep.config.schema import SweepConfig
from tgsweep.sweep.search.study import Search

DATA = "datasets: [events.csv]\n"
BASE = DATA + "models: [tgn]\n"


def tgn(params):
    return DATA + f"models: [{{name: tgn, params: {params}}}]\n"


BAD_CONFIGS = {
    BASE + "seed: 3": "unknown key 'seed'; did you mean 'seeds'?",
    DATA + "models: [edgebank, tgnn]": "models[1]: unknown model 'tgnn'; did you mean 'tgn'?",
    tgn("{epoch: 3}"): "models[0].params: unknown parameter 'epoch'; did you mean 'epochs'?",
    tgn("{lr: [0.1, -1]}"): "models[0].params: lr: input should be greater than 0, not -1",
    tgn("{lr: .nan}"): "lr: input should be a finite number",
    tgn("{lr: []}"): "lr: give at least one choice",
    tgn("{lr: {low: 1, hi: 2}}"): "unknown key 'hi'; did you mean 'high'?",
    tgn("{dropout: {low: 0, high: 0.5}}"): "a grid cannot list a range",
    tgn("{heads: [2, 3]}"): "multiple of heads (at {'heads': 3})",
    tgn("{negatives: historic}"): "did you mean 'historical'?",
    BASE + "evaluation: {negatives: [al]}": "evaluation.negatives[0].sampler: unknown value 'al'",
    BASE + "evaluation: {negatives: {sampler: all, count: 5}}": "count has no effect",
    BASE + "evaluation: {negatives: {sampler: all, seed: 5}}": "seed has no effect",
    BASE + "evaluation: {negatives: {sampler: all, share: 5}}": "less than or equal to 1",
    BASE + "evaluation: {negatives: {sampler: all, seed: 1}}": "seed has no effect",
    BASE + "evaluation: {negatives: given}": "needs a `negatives` file",
    BASE + "evaluation: {negatives: historical, prevalence: 0.1}": "hard negatives change",
    BASE + "evaluation: {by_time: daily}": "evaluation.by_time: give a number of buckets",
    BASE + "search: {trials: 5}": "search: trials has no effect on the grid sampler",
    BASE + "validation: {negatives: all}": "validation: ap needs sampled negatives",
    BASE + "variants: [[events, event]]": "unknown dataset 'event'; did you mean 'events'?",
    DATA + "models: {name: dygformer, params: {padding: batch}}": "needs `protocol: dyglib`",
    BASE + "protocol: dyglib\nevaluation: {negatives: all}": "fixes evaluation.negatives",
    tgn("{neighbors: 200, layers: 3}"): "200 neighbors over 3 hops is more than",
    BASE + "seeds: 0": "seeds: give a count from 1",
    BASE + "seeds: [1, 1]": "seeds: entry 2 repeats",
    BASE + "seeds: 1\nseeds: 2": "line 4: found duplicate key",
    BASE + "seeds: [1": "sweep.yaml, line 3",
    tgn("search") + "search: {sampler: tpe, trials: 900000}": "the limit is 1,000,000",
    DATA + "models: [tgn, {name: tgn, params: {lr: 1}}]": "give each its own `label`",
    DATA + "models: []": "models: give at least one",
    DATA: "models: this key is required",
    "models: [tgn]\ndatasets: [event.csv]": "datasets[0].path: no such file",
    "models: [tgn]\ndatasets: [{pth: events.csv}]": "did you mean 'path'?",
    "models: [tgn]\ndatasets: [{generator: conversation}]": "did you mean 'conversations'?",
    "models: [tgn]\ndatasets: [{generater: conversations}]": "did you mean 'generator'?",
    "- a list": "expected a YAML mapping",
}
BAD_COMMANDS = {
    "launch gird": "unknown config 'gird'; did you mean 'grid'?",
    "launch grid --data event.csv": "events.csv'?",
    "launch grid --data .": "must be a knowledge graph",
    "launch grid --set seeds": "expected KEY=VALUE",
    "launch grid --set models.tng.params.lr=1": "unknown entry 'tng'; did you mean 'tgn'?",
    "launch grid --set seeds.count=1": "seeds is a single value",
    "launch grid --out .": "holds other files",
    "launch grid --out events.csv": "cannot write to",
    "launch grid --address nonsense": "no Ray head answers at 'nonsense'",
    "resume nowhere": "nowhere is not a sweep folder",
    "status .": "is not a sweep folder",
}


def refusal(command):
    write_events("events.csv")
    result = CliRunner().invoke(app, command.split())
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert not Path("sweeps").exists()
    return result.stderr


@pytest.mark.parametrize("content", BAD_CONFIGS)
def test_a_bad_config_gets_one_clear_line(content):
    Path("sweep.yaml").write_text(content)

    assert BAD_CONFIGS[content] in refusal("launch sweep.yaml")


@pytest.mark.parametrize("command", BAD_COMMANDS)
def test_a_bad_command_gets_one_clear_line(command):
    assert BAD_COMMANDS[command] in refusal(command)


@pytest.mark.parametrize(
    ("command", "also"),
    [
        ("--help", ["numpy", "pydantic"]),
        ("launch grid --set models.tgn.params.epoch=1", []),
        ("launch grid --data missing.csv", []),
    ],
)
def test_help_and_refusals_load_no_slow_library(command, also):
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tgsweep", *command.split()],
        capture_output=True,
        text=True,
    )

    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"torch", "ray", "mlflow", "optuna", "scipy", "pandas", *also}


def test_overrides_reach_entries_by_name_or_position_and_through_aliases():
    Path("study").mkdir()
    write_events("study/events.csv")
    Path("study/mine.yaml").write_text(
        DATA + "models: [edgebank, {name: tgn, params: &p {lr: 1e-3}}, {name: static, params: *p}]"
    )
    overrides = ["models.tgn.params.lr=[1, 2]", "models.edgebank.params.window=0.5"]

    name, config = load_config(
        "study/mine.yaml", overrides=[*overrides, "datasets.0.bipartite=true"]
    )

    assert (name, config.datasets[0].path) == ("mine", Path("study/events.csv").absolute())
    assert config.datasets[0].bipartite
    assert [model.params for model in config.models] == [
        {"window": 0.5},
        {"lr": (1, 2)},
        {"lr": 0.001},
    ]


@pytest.mark.parametrize("name", bundled_configs())
def test_a_bundled_config_survives_being_stored(name):
    for path in re.findall(r"path: ([\w.-]+)", bundled_configs()[name].read_text()):
        write_events(path)
    config = load_config(name)[1]

    assert SweepConfig.model_validate(config.model_dump(mode="json")) == config


def test_a_graph_that_looks_bipartite_is_pointed_out():
    Path("e.txt").write_text("".join(f"u{t % 5} page{t % 3} {t}\n" for t in range(20)))

    result = CliRunner().invoke(app, ["launch", "grid", "--data", "e.txt", "--dry-run"])

    assert "e: 8 nodes, 20 timestamps, events: 14 train, 3 val, 3 test" in result.stdout
    assert "set `bipartite: true`" in result.stdout


def test_a_dry_run_counts_trials_and_writes_nothing():
    result = CliRunner().invoke(app, ["launch", "grid", "--dry-run"])

    assert "27 trials in all" in result.stdout
    assert not list(Path().iterdir())


def proposals(search, objective, params="{lr: search, neighbors: {low: 2, high: 30}}"):
    write_events("events.csv")
    Path("sweep.yaml").write_text(tgn(params) + f"search: {search}")
    config = load_config("sweep.yaml")[1]
    search, points = Search(config.models[0], config.search), []
    for proposed in search.rounds():
        points += proposed
        search.tell(dict(enumerate(map(objective, proposed))))
    return points, search.best()


def test_a_grid_lists_every_point_once_and_a_failure_cannot_win():
    points, best = proposals(
        "grid",
        lambda point: None if point["neighbors"] == 9 else point["lr"],
        "{lr: [1, 2, 2.0], neighbors: [9, 5, 3], epochs: 4}",
    )

    assert len(points) == len({tuple(point.values()) for point in points}) == 6
    assert points[best] == {"lr": 2, "neighbors": 5}


@pytest.mark.parametrize("sampler", ["random", "tpe"])
def test_more_trials_extend_the_same_search(sampler):
    def objective(point):
        return -abs(point["neighbors"] - 11)

    short, _ = proposals(f"{{sampler: {sampler}, trials: 18}}", objective)
    long, best = proposals(f"{{sampler: {sampler}, trials: 60}}", objective)

    assert long[:18] == short
    assert objective(long[best]) == max(map(objective, long))
    assert all(type(point["neighbors"]) is int and 1e-4 <= point["lr"] <= 3e-3 for point in long)
    for seed in (1, 2):
        long += proposals(f"{{sampler: {sampler}, trials: 60, seed: {seed}}}", objective)[0][30:]
    homed_in = sum(objective(point) >= -3 for point in long[30:]) > 45
    assert homed_in == (sampler == "tpe")


def test_aliases_that_expand_past_the_limit_are_refused():
    levels = [f"k{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 12)]
    merges = [f"k{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 10)}]}}" for n in range(1, 12)]
    for lines in (["k0: &a0 x", *levels], ["k0: &a0 {x: 1}", *merges], ["models: &a [*a]"]):
        Path("sweep.yaml").write_text("\n".join(lines))

        assert "over the limit of 1,000,000 values" in refusal("launch sweep.yaml")


def test_the_limit_on_generated_events_counts_every_seed():
    Path("sweep.yaml").write_text(
        "datasets: [{generator: conversations, events: 1000000, seeds: 101}]\nmodels: [edgebank]"
    )

    assert "101,000,000 events, and the limit" in refusal("launch sweep.yaml")


def test_no_module_hides_a_name_of_the_api():
    modules = {each.name for each in pkgutil.iter_modules(tgsweep.__path__)}

    assert not modules & set(tgsweep.__all__)
    assert all(callable(getattr(tgsweep, name)) for name in tgsweep.__all__)
