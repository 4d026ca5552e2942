"""Whole sweeps through the command, with real Ray, Optuna and MLflow."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import zipfile
from pathlib import Path
from urllib.request import Request, urlopen

import pandas as pd
import pytest
from mlflow import MlflowClient

from jobs.soak import soak
from tests.commands import COMMAND, descendants, kill, running, tgsweep, wait_for
from tests.support import write_events

pytestmark = pytest.mark.xdist_group("ray")

CONFIG = """
datasets: [events.csv]
models:
  - random
  - {name: edgebank, params: search}
  - name: tgn
    params: {lr: {low: 1e-3, high: 1e-1, log: true}, epochs: 3, width: 8, dropout: 0.1}
seeds: 2
search: {sampler: tpe, trials: 7}
evaluation: {negatives: [random, all], history: [online, frozen]}
"""
TRIALS = 1 + 7 + 7 * 2


def prepare(folder=Path()):
    write_events(folder / "events.csv", events=1500)
    (folder / "study.yaml").write_text(CONFIG)


def records(folder=Path()):
    return {path.name: path.read_text() for path in folder.glob("sweeps/study/trials/*.json")}


def table(name, folder=Path()):
    return pd.read_csv(folder / f"sweeps/study/{name}.csv")


def runs(folder=Path(), stage="!= 'summary'"):
    client = MlflowClient(f"sqlite:///{folder.absolute()}/mlflow.db")
    return client, client.search_runs(
        [client.get_experiment_by_name("study").experiment_id], f"tags.stage {stage}"
    )


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """An undisturbed sweep, with its socket calls traced where strace exists."""
    folder = tmp_path_factory.mktemp("finished")
    prepare(folder)
    trace = "strace -f -qq --seccomp-bpf -e trace=connect,bind,sendto -o sockets.txt".split()
    output = tgsweep(
        "launch", "study.yaml", cwd=folder, prefix=trace if shutil.which("strace") else ()
    )
    (folder / "output.txt").write_text(output)
    return folder


def test_only_the_best_on_mean_validation_is_tested(finished):
    trials, results = table("trials", finished), table("results", finished)

    assert trials["state"].tolist() == ["done"] * TRIALS
    for model, own in trials.groupby("model"):
        means = own.groupby("params", sort=False)["validation"].mean()
        winners = own[own["params"] == means.idxmax()]
        assert set(results[results["model"] == model]["trial"]) == set(winners["trial"])
    tested = {path.name for path in finished.glob("sweeps/study/predictions/*")}
    assert tested == set(trials[trials["selected"]]["trial"])
    chosen_by = results.query(
        "split == 'val' and history == 'online' and slice == 'all' and metric == 'auroc'"
    )
    assert (
        chosen_by["value"].tolist()
        == trials.set_index("trial")["validation"][chosen_by["trial"]].tolist()
    )


def test_the_tables_and_the_printout(finished):
    results, comparisons = table("results", finished), table("comparisons", finished)
    output = (finished / "output.txt").read_text()

    assert set(results["slice"]) == {"all", "recurring_pair", "new_pair", "never_seen"}
    assert set(results["metric"]) == {"mrr", "hits@1", "hits@3", "hits@10", "auroc", "ap"}
    assert results.groupby(["split", "negatives"])["negatives_checksum"].nunique().max() == 1
    assert set(
        zip(comparisons["model_a"], comparisons["model_b"], comparisons["unit"], strict=True)
    ) == {
        ("random", "edgebank", "time block"),
        ("random", "tgn", "run and time block"),
        ("edgebank", "tgn", "run and time block"),
    }
    costs = table("costs", finished)
    assert (costs["latency_p99_ms"] >= costs["latency_p50_ms"]).all()
    assert (costs["queries_per_second"] > 0).all()
    assert output.startswith("Ray: embedded")
    assert f"{TRIALS}/{TRIALS} trials done, 0 failed, 4/4 tested" in output
    for value in results.query("model == 'edgebank' and split == 'test' and metric == 'auroc'")[
        "value"
    ]:
        assert f"{value:.4f}" in output
    assert f"finished: {TRIALS} done" in tgsweep("status", "sweeps/study", cwd=finished)


@pytest.mark.skipif(not (shutil.which("strace") or os.environ.get("CI")), reason="needs strace")
def test_a_local_run_binds_and_connects_to_loopback_only(finished):
    trace = (finished / "sockets.txt").read_text()

    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]*)"', trace))

    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_mlflow_has_a_run_per_trial_with_curves_and_final_metrics(finished):
    client, logged = runs(finished)

    by_trial = {run.data.tags["tgsweep.trial"]: run for run in logged}
    assert len(logged) == len(by_trial) == TRIALS
    row = (
        table("results", finished)
        .query(
            "model == 'tgn' and split == 'test' and history == 'frozen' and negatives == 'all'"
            " and slice == 'new_pair' and metric == 'hits@10'"
        )
        .iloc[0]
    )
    run = by_trial[row["trial"]]
    assert run.data.metrics["test.all.frozen.new_pair.hits_at_10"] == pytest.approx(row["value"])
    assert (run.data.params["width"], run.data.tags["selected"]) == ("8", "True")
    assert [point.step for point in client.get_metric_history(run.info.run_id, "epoch.loss")] == [
        1,
        2,
        3,
    ]


def test_mlflow_has_a_summary_run_with_the_report(finished):
    client, [summary] = runs(finished, "= 'summary'")

    attached = Path(client.download_artifacts(summary.info.run_id, "report.html", "."))
    assert attached.read_bytes() == (finished / "sweeps/study/report.html").read_bytes()
    own = table("results", finished).query(
        "model == 'tgn' and split == 'test' and history == 'online' and slice == 'all'"
    )
    mean = own[own["metric"] == "auroc"]["value"].mean()
    assert summary.data.metrics["events.tgn.test.random.auroc"] == pytest.approx(mean)
    assert len(runs(finished, "= 'test'")[1]) == 4


def test_mlflow_ui_shows_the_runs(finished):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    query = Request(
        f"http://127.0.0.1:{port}/api/2.0/mlflow/runs/search",
        json.dumps({"experiment_ids": ["1"]}).encode(),
        {"Content-Type": "application/json"},
    )
    with running(
        [sys.executable, "-m", "mlflow", "ui", "--port", str(port), "--workers", "1"],
        finished,
        MLFLOW_DISABLE_TELEMETRY="true",
        MLFLOW_MODEL_CATALOG_URI="",
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
    ):
        shown = wait_for(lambda: json.load(urlopen(query, timeout=60)))

    assert len(shown["runs"]) == TRIALS + 1


def test_a_killed_sweep_resumes_to_the_undisturbed_result(finished):
    prepare()
    with running(
        [*COMMAND, "launch", "study.yaml", "--set", "resources.checkpoint_seconds=0"]
    ) as driver:
        wait_for(lambda: len(records()) >= 11 and list(Path().glob("sweeps/*/*/*.paused.pt")))
        driver.send_signal(signal.SIGSTOP)  # holds the folder, but cannot finish meanwhile
        assert "study is running" in tgsweep("status", "sweeps/study")
        assert "another tgsweep is running" in tgsweep("resume", "sweeps/study", status=2)
        kill(driver)
    before = records()
    assert len(before) < TRIALS
    assert "study is stopped" in tgsweep("status", "sweeps/study")
    Path("events.csv").unlink()

    with running([*COMMAND, "resume", "sweeps/study"]) as driver:
        wait_for(lambda: len(records()) > len(before))
        actors = [each for each in descendants(driver) if each.name().startswith("ray::Tgsweep")]
        assert len(actors) >= 2, "a shard server and a worker"
        for actor in actors:
            actor.kill()
        assert driver.wait(300) == 0, driver.stdout.read()

    for name in ("results", "comparisons"):
        pd.testing.assert_frame_equal(table(name), table(name, finished), check_exact=True)
    after = records()
    trained = [name for name in before if json.loads(before[name])["training"]["validation"]]
    assert trained, "any others had paused for a checkpoint"
    assert all(
        json.loads(after[name])["finished"] == json.loads(before[name])["finished"]
        for name in trained
    )
    assert len(runs()[1]) == len(after) == len(os.listdir("sweeps/study/checkpoints")) == TRIALS


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupt_stops_ray_and_names_the_resume_command(number, status):
    prepare()
    with running(
        [*COMMAND, "launch", "study.yaml", "--set", "models.tgn.params.epochs=40"]
    ) as driver:
        wait_for(records)
        started = descendants(driver)
        driver.send_signal(number)
        output = driver.communicate(timeout=120)[0]

    assert driver.returncode == status, output
    assert "continue with: tgsweep resume sweeps/study" in output
    assert "SIGTERM received" not in output
    wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in started))


def test_a_relaunch_runs_only_what_is_new_and_resume_retries_failures(finished):
    shutil.copytree(finished, ".", dirs_exist_ok=True)
    Path("study.yaml").write_text(
        CONFIG.replace(
            "seeds:",
            "  - {name: static, label: '=[b]x', params: {lr: [1e30, 0.01], epochs: 2}}\nseeds:",
        )
    )
    before, own_file = records(), write_events("sweeps/study/notes.csv")

    output = tgsweep("launch", "study.yaml", status=1)

    assert own_file.exists()
    assert before.items() <= records().items()
    assert "2 failed (=[b]x): FloatingPointError: training diverged" in output
    added = table("trials").query('model == "\'=[b]x"')
    assert added.groupby("params")[["state", "selected"]].agg(set).to_numpy().tolist() == [
        [{"done"}, {True}],
        [{"failed"}, {False}],
    ]
    [kept] = Path("sweeps/study/earlier").glob("*/results.csv")
    assert kept.read_text() == (finished / "sweeps/study/results.csv").read_text()

    # A failure that would not happen again, as if the machine had been out of memory.
    name = next(name for name, text in before.items() if json.loads(text)["spec"]["model"] == "tgn")
    lost = json.loads(before[name]) | {"training": None, "evaluations": {}, "error": "MemoryError"}
    Path("sweeps/study/trials", name).write_text(json.dumps(lost))
    tgsweep("resume", "sweeps/study", status=1)

    retried = json.loads(records()[name])
    assert retried["training"]["curve"] == json.loads(before[name])["training"]["curve"]
    statuses = [run.info.status for run in runs()[1]]
    assert (len(statuses), statuses.count("FAILED")) == (TRIALS + 4, 2)
    assert len(runs(stage="= 'summary'")[1]) == 1
    assert "FloatingPointError" in Path("sweeps/study/report.html").read_text()


def test_kills_at_random_moments_change_nothing():
    assert soak(Path.cwd(), rounds=3, seed=0, trials=3) >= 1


def test_mlflow_can_fail_and_catch_up_later(finished):
    shutil.copytree(finished / "sweeps", "odd? 100% é/sweeps")

    broken = tgsweep(
        "resume", "sweeps/study", cwd="odd? 100% é", MLFLOW_TRACKING_URI="nothing://here"
    )
    repaired = tgsweep("resume", "sweeps/study", cwd="odd? 100% é")

    assert "MLflow is incomplete" in broken
    assert "MLflow is incomplete" not in repaired
    assert [path.name for path in Path().iterdir()] == ["odd? 100% é"]
    shutil.copy("odd? 100% é/mlflow.db", ".")
    assert len(runs()[1]) == TRIALS


def test_the_wheel_carries_the_bundled_configs(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=Path(__file__).parents[2], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall("site")
    Path("site/tgsweep/configs/grid.yaml").rename("site/tgsweep/configs/renamed.yaml")

    assert Path("site/tgsweep/reporting/page.html").exists()
    assert "27 trials" in tgsweep("launch", "renamed", "--dry-run", PYTHONPATH="site")
