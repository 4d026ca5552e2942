"""Damaged files are named, and `resume` gives the results of the undamaged folder."""

import random
import shutil
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import tgsweep
from tests.support import write_events
from tgsweep.cli import app
from tgsweep.store import checksums
from tgsweep.store.damage import damaged_files
from tgsweep.store.folder import SweepFolder
from tgsweep.sweep.launchers.cluster import Cluster

pytestmark = pytest.mark.xdist_group("ray")

MODEL = """
import tgsweep

class Mine(tgsweep.Model):
    def score(self, past, queries):
        return queries.candidates.float()
"""
KINDS = (
    *("cells/*", "trials/*", "models/*", f"checkpoints/{'?' * 16}.pt", "checkpoints/*.paused.pt"),
    *("predictions/*/val*", "predictions/*/test*", "predictions/*/probe*", "*.csv", "report.html"),
    *("data/*/dataset.json", "data/*/events.parquet", "data/*/nodes.parquet", "data/*/truth.npz"),
)
HARMS = ("flipped", "truncated", "emptied", "deleted")
UNTIMED = "results comparisons variants calibration novelty scorecard probes".split()


def config(home):
    jodie = {"epochs": 3, "batch_size": 50, "lr": [1e-6, 0.001, 0.01], "width": 4, "time_width": 2}
    return {
        "datasets": [
            str(home / "events.csv"),
            {"generator": "recurrence", "timestamps": 10, "entities": 50, "facts": 20},
        ],
        "models": [
            "edgebank",
            {"name": f"{home}/mine.py:Mine", "datasets": ["events"]},
            {"name": "jodie", "params": jodie, "datasets": ["events"]},
        ],
        "seeds": 1,
        "search": {"pruner": "halving", "first_rung": 1},
        "evaluation": {"negatives": "all"},
        "probes": [
            {
                "name": "recency",
                "models": ["edgebank"],
                "seeds": 1,
                "steps": 3,
                "datasets": "events",
            }
        ],
        "resources": {"workers": 1},
    }


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("damage")
    write_events(home / "events.csv", events=240)
    (home / "mine.py").write_text(MODEL)
    with Cluster.find("local").connected():
        assert not tgsweep.launch(config(home), out=home / "sweep", mlflow=False).failed
        yield home


@pytest.fixture
def sweep(home):
    return Path(shutil.copytree(home / "sweep", "sweep"))


def harm(path, how, draw):
    content = bytearray(path.read_bytes())
    if how == "deleted":
        return path.unlink()
    if how == "flipped":
        content[draw.randrange(len(content))] ^= 1 << draw.randrange(8)
    else:
        del content[draw.randrange(len(content)) * (how == "truncated") :]
    return path.write_bytes(content)


def stored(folder):
    """All that a sweep has found, without the times that it took."""
    trials = pd.read_csv(folder / "trials.csv")[["trial", "state", "validation", "train_steps"]]
    files = [*folder.glob("predictions/*/*"), *(folder / f"{name}.csv" for name in UNTIMED)]
    return trials.to_csv(), {path.relative_to(folder): path.read_bytes() for path in files}


@pytest.mark.parametrize("seed", range(2))
def test_resume_rebuilds_what_was_lost_and_nothing_else(home, sweep, seed):
    draw = random.Random(seed)
    spared = next(each.id for each in tgsweep.status(sweep).trials if each.cell.model == "Mine")
    for pattern in KINDS:
        files = sorted(path for path in sweep.glob(pattern) if spared not in str(path))
        assert files, pattern
        chosen = draw.sample(files, min(len(HARMS), (len(files) + 3) // 4))
        for path, how in zip(chosen, draw.sample(HARMS, len(HARMS)), strict=False):
            harm(path, how, draw)

    assert not tgsweep.resume(sweep, mlflow=False).failed

    assert stored(sweep) == stored(home / "sweep")
    status = CliRunner().invoke(app, ["status", "sweep"]).output
    assert "is finished" in status
    assert not any(word in status for word in ("Damaged", "Missing"))
    record = f"trials/{spared}.json"
    assert (sweep / record).read_bytes() == (home / "sweep" / record).read_bytes()


@pytest.mark.parametrize("pattern", [each for each in KINDS if "/" in each])
def test_damage_is_found_unless_it_spared_the_content(sweep, pattern):
    path, draw, folder = sorted(sweep.glob(pattern))[0], random.Random(0), SweepFolder(sweep)
    name, content = path.relative_to(sweep).as_posix(), path.read_bytes()
    assert checksums.matches(content)

    for how in ("flipped", "flipped", "flipped", "truncated", "emptied"):
        harm(path, how, draw)
        if name not in damaged_files(folder, thorough=True):
            assert path.read_bytes()[:-50] == content[:-50], "only its checksum may have gone"
        path.write_bytes(content)


@pytest.mark.parametrize("how", HARMS)
@pytest.mark.parametrize(
    ("pattern", "commands"),
    [
        ("sweep.json", "status report predict resume"),
        ("cells/*", "status report predict"),
        ("trials/*", "status report predict"),
        ("predictions/*/test*", "status report"),
        ("data/*/events.parquet", "status predict"),
        ("checkpoints/*", "status predict"),
        ("models/*", "status predict"),
    ],
)
def test_a_command_names_the_file_and_the_remedy(sweep, pattern, commands, how):
    for path in list(sweep.glob(pattern)):
        harm(path, how, random.Random(0))

    for command in commands.split():
        options = ["--dataset", "events", "--model", "edgebank"] * (command == "predict")
        result = CliRunner().invoke(app, [command, "sweep", *options])

        assert result.exit_code in ((0, 2) if command == "status" else (2,)), result.exception
        assert pattern.partition("*")[0] in result.output
        assert ("--out sweep" if pattern == "sweep.json" else "resume sweep") in result.output


def test_a_launch_mends_what_resume_cannot_and_trains_nothing(home, sweep, monkeypatch):
    monkeypatch.setattr(Cluster, "connected", lambda _: pytest.fail("a trial would run again"))
    events = sweep / "data" / tgsweep.status(sweep).manifest.datasets[0].checksum / "events.parquet"
    events.write_bytes(b"PAR1")
    (home / "events.csv").rename("moved.csv")
    with pytest.raises(tgsweep.InputError, match=r"data/.*events.csv is gone.*--out sweep"):
        tgsweep.resume(sweep, mlflow=False)
    Path("moved.csv").rename(home / "events.csv")
    (sweep / "sweep.json").write_text("{")

    tgsweep.launch(config(home), out=sweep, mlflow=False)

    assert stored(sweep) == stored(home / "sweep")
    assert (sweep / "damaged/sweep.json").read_text() == "{"
