"""Sweeps on a GPU, through the command and a real Ray. The GPU is simulated unless there is one."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from tests.commands import COMMAND, kill, running, tgsweep, wait_for
from tests.support import small_spec
from tgsweep import status
from tgsweep.checks.harness import random_rows, stepper_of, trained
from tgsweep.evaluation.steps import run_to_end
from tgsweep.models.catalog import MODELS, ORACLE
from tgsweep.trial.spec import Job

pytestmark = pytest.mark.xdist_group("gpu")

TESTS = Path(__file__).parents[1]
REAL = torch.cuda.is_available()
SIMULATED = {
    "PYTHONPATH": os.pathsep.join([str(TESTS / "simulated_gpu"), os.environ.get("PYTHONPATH", "")]),
    "RAY_OVERRIDE_RESOURCES": '{"GPU": 1}',
}
GPU = {} if REAL else SIMULATED
simulated = pytest.mark.skipif(REAL, reason="gives the simulator a defect")

GRID = ["launch", "grid", "--data", "CollegeMsg.txt.gz", "--no-mlflow", "--out", "sweep"]
BRIEF = ["--set", "seeds=2", "--set", "models.signalrank.params.epoch_steps=4"]
REPEATING = ["--set", "resources.deterministic=true"]
PLAIN = {"resources": {"deterministic": True}, "evaluation": {"negatives": "random"}}
TINY = {"epochs": 2, "batch_size": 50}


def write_messages(folder=Path(), events=1200):
    """In the layout of SNAP's CollegeMsg: sender, recipient and Unix time."""
    rows = random_rows(0, events, nodes=40, times=10**7)
    table = pd.DataFrame({"src": rows["src"], "dst": rows["dst"], "time": rows["time"] + 10**9})
    table.to_csv(folder / "CollegeMsg.txt.gz", sep=" ", header=False, index=False)


def launch(models, status=0, environment=(), out="sweep", **config):
    write_messages(events=600)
    shutil.copy(TESTS / "own_models.py", ".")
    study = {"datasets": ["CollegeMsg.txt.gz"], "models": models, "seeds": 1, **config}
    Path("study.yaml").write_text(json.dumps(study))
    arguments = ["launch", "study.yaml", "--no-mlflow", "--out", out]
    return tgsweep(*arguments, status=status, **GPU, **dict(environment))


def table(name, folder=Path("sweep")):
    return pd.read_csv(folder / f"{name}.csv")


def own(name, **params):
    return {"name": f"own_models.py:{name}", "label": name, "params": params}


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    write_messages(folder := tmp_path_factory.mktemp("grid"))
    tgsweep(*GRID, *BRIEF, *REPEATING, cwd=folder, **GPU)
    return folder / "sweep"


def assert_captured_and_shared(trials):
    neural = trials["model"].isin(["tgn", "graphmixer"])
    assert set(trials["state"]) == {"done"}
    assert (trials["device"] != "cpu").tolist() == neural.tolist()
    assert (trials["captured_steps"] > 0.6 * trials["train_steps"])[neural].all()
    assert trials["trials_at_once"].median() >= 4
    assert trials["eager_because"].isna().all()


def test_grid_s_neural_trials_are_captured_and_share_the_gpu(grid):
    assert_captured_and_shared(table("trials", grid))
    assert table("results", grid)["model"].nunique() == 5


def test_the_cpu_gives_the_gpu_s_test_scores_and_predicts_from_its_folder(grid):
    contents, compared = status(grid), 0
    folder = contents.folder
    for protocol, (run, *_) in contents.tested():
        if run.record.evaluation_usage.gpu:
            job = Job(run.record.spec, (protocol,), folder.checkpoint(run.id), latencies=False)
            [(_, on_cpu)] = run_to_end(stepper_of(job, folder.dataset(job.spec.data))).evaluations
            assert np.allclose(on_cpu.score, folder.predictions(run.id, protocol).score, atol=1e-4)
            compared += 1

    output = tgsweep("predict", grid, "7", "--model", "tgn", "--out", "next.csv")

    assert compared >= 4
    assert len(pd.read_csv("next.csv")) == 10, output


def test_a_sweep_that_meets_a_fault_and_is_killed_ends_with_the_same_results(grid):
    def paused():
        return any(Path("sweep/checkpoints").glob("*paused*")) and (
            REAL or Path("gpu-faulted").exists()
        )

    write_messages()
    checkpoints = ["--set", "resources.checkpoint_seconds=0"]
    command = [*COMMAND, *GRID, *BRIEF, *REPEATING, *checkpoints, "--set", "seeds=1"]
    with running(command, **GPU, SIMULATED_GPU_FAULT_AFTER="15000") as process:
        wait_for(paused)
        assert process.poll() is None
        kill(process)
    tgsweep("resume", "sweep", "--no-mlflow", **GPU)

    resumed = table("trials").set_index("trial")
    undisturbed = table("trials", grid).set_index("trial").loc[resumed.index]
    assert set(resumed["state"]) == {"done"}
    assert resumed["validation"].equals(undisturbed["validation"])


def test_every_model_and_a_probe_run_on_the_gpu():
    def tiny(name):
        params = small_spec(name).params
        return {"name": name, "params": params | {"epochs": 1} if "epochs" in params else params}

    sizes = {"entities": 40, "relations": 2, "timestamps": 24, "facts": 12}
    models = [*(tiny(name) for name in MODELS if name != ORACLE), own("Geometric", **TINY)]

    launch(
        models,
        datasets=[{"generator": "recurrence", **sizes}],
        probes=[{"name": "periodicity", "seeds": 1, "periods": 2, "repeats": 2, "models": "jodie"}],
        resources={"device": "gpu", "deterministic": False},
        evaluation={"negatives": {"sampler": "all", "share": 0.1}},
        validation={"negatives": "random"},
    )

    trials = table("trials")
    assert set(trials["model"]) == {*MODELS, "Geometric"}
    assert set(trials["state"]) == {"done"}
    assert "cpu" not in {*trials["device"], *table("costs")["device"]}
    assert trials["eager_because"].isna().all()
    assert "a seed does not repeat" in Path("sweep/report.html").read_text()
    assert table("probes")["value"].between(0, 1).sum() >= 8


def test_only_the_guilty_trials_fail_or_run_eagerly():
    names = ["Embeddings", "Scheduled", "WronglyCapturable", "Synchronizes", "OutOfRange"]

    output = launch(
        [*(own(name, **TINY, lr=0.1) for name in names), own("Exits")], status=1, **PLAIN
    )

    trials = table("trials").set_index("model")
    assert trials["state"].tolist() == ["done"] * 4 + ["failed"] * 2
    assert trials["captured_steps"]["Embeddings"] > 0
    assert "device-side assert" in trials["error"]["OutOfRange"]
    assert "its worker died 3 times" in trials["error"]["Exits"]
    assert "memory" not in trials["error"]["Exits"]
    assert trials["validation"]["WronglyCapturable"] == trials["validation"]["Scheduled"]
    assert "its capture raised" in trials["eager_because"]["Synchronizes"]
    assert "WronglyCapturable runs eagerly" in output
    assert "WronglyCapturable were eager" in Path("sweep/report.html").read_text()


@simulated
def test_a_wrong_capture_is_caught_and_gives_the_eager_results():
    tgn = {"name": "tgn", "params": small_spec("tgn").params}

    output = launch(
        [tgn],
        environment={"SIMULATED_GPU_DEFECT": "wrong capture"},
        seeds=2,
        evaluation=PLAIN["evaluation"],
    )

    assert output.count("tgn runs eagerly") == 1
    for run in (contents := status("sweep")).trials:
        spec, gpu = run.record.spec, run.record.training_usage.gpu
        eager = trained(spec, contents.folder.dataset(spec.data)).training
        assert (gpu.captured_steps, "the eager one differ" in gpu.eager_because) == (0, True)
        for actual, expected in zip(run.record.training.curve, eager.curve, strict=True):
            assert actual.model_dump() == pytest.approx(expected.model_dump(), abs=1e-6)


@pytest.mark.skipif(not os.environ.get("TGSWEEP_DATA"), reason="TGSWEEP_DATA is not set")
def test_grid_on_uci_ends_done_after_a_fault():
    shutil.copy(Path(os.environ["TGSWEEP_DATA"], "uci/CollegeMsg.txt.gz"), ".")

    tgsweep(*GRID, *BRIEF, **GPU, SIMULATED_GPU_FAULT_AFTER="15000")

    assert REAL or Path("gpu-faulted").exists()
    assert set(table("trials")["state"]) == {"done"}
