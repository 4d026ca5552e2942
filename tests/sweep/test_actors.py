"""Shards and workers on a real Ray with logical GPUs, and the Python API inside that session."""

import errno
import os
import signal
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import ray
import torch
from mlflow import MlflowClient
from typer.testing import CliRunner

import tgsweep
from tests.support import small_spec, write_events
from tgsweep.checks.harness import dataset_of, random_rows, trained
from tgsweep.cli import app
from tgsweep.graph.tensors import to_device
from tgsweep.store.folder import SweepFolder
from tgsweep.sweep.config.schema import Resources
from tgsweep.sweep.launchers import slurm
from tgsweep.sweep.launchers.cluster import Cluster
from tgsweep.sweep.progress import Listener
from tgsweep.sweep.workers import capacity
from tgsweep.sweep.workers.job_queue import JobQueue
from tgsweep.sweep.workers.proxy import WorkerActor
from tgsweep.sweep.workers.router import WorkerPools
from tgsweep.sweep.workers.shards import Shards
from tgsweep.trial.spec import Job

pytestmark = [
    pytest.mark.xdist_group("ray"),
    pytest.mark.skipif(torch.cuda.is_available(), reason="pretends to have GPUs"),
]


@pytest.fixture(scope="module", autouse=True)
def session():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 2, "GPU": 2}')
        patch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
        with Cluster.find("local").connected():
            yield


def test_a_shard_is_built_once_and_mapped_without_a_copy():
    data, folder = dataset_of(random_rows(0, events=50_000)), SweepFolder(Path("sweep"))
    folder.save_dataset(data)
    shards = Shards(folder.path)
    jobs = [
        Job(small_spec("tgn", seed).model_copy(update={"data": data.checksum})) for seed in (0, 1)
    ]

    inputs = [shards.inputs(job) for job in jobs]
    shard, eval_set = ray.get(inputs[0])
    shards.close()

    assert inputs[0] == inputs[1]
    assert eval_set.split == "val", "a training job holds no test query"
    again = to_device(ray.get(inputs[0][0]), torch.device("cpu"))
    assert again.index.contact_keys.data_ptr() == shard.index.contact_keys.ctypes.data
    assert np.array_equal(shard.index.time, data.events.time)


def workers_for(resources, autoscaled=False, **counts):
    queue = JobQueue([""])
    for model, count in counts.items():
        for seed in range(count):
            queue.push([Job(small_spec(model, seed))], (0,))
    workers = WorkerPools(resources, queue, print, autoscaled)
    workers.resize()
    return workers


def test_each_gpu_gets_one_worker_that_sees_only_it():
    with closing(workers_for(Resources(trials_per_gpu=3), tgn=3)) as workers:
        assert len(workers.gpus._workers) == 1

    def visible(_):
        return os.environ["CUDA_VISIBLE_DEVICES"]

    with closing(workers_for(Resources(trials_per_gpu=3), tgn=100)) as workers:
        seen = ray.get([each.actor.__ray_call__.remote(visible) for each in workers.gpus._workers])
    assert sorted(seen) == ["4", "6"]


@pytest.mark.parametrize(
    ("device", "on_gpus", "on_cpus"),
    [("auto", (4, 2), (60, 30)), ("gpu", (64, 8), (0, 0)), ("cpu", (0, 0), (64, 32))],
)
def test_heuristics_and_signalrank_get_the_cores_that_drive_no_gpu(
    aws_cluster, device, on_gpus, on_cpus
):
    resources = Resources(device=device, trials_per_gpu=2)

    workers = workers_for(resources, autoscaled=True, tgn=4, edgebank=30, signalrank=30)

    with closing(workers):
        counts = [(len(pool.queue), len(pool._workers)) for pool in (workers.gpus, workers.cpus)]
    assert counts == [on_gpus, on_cpus]


def test_workers_are_asked_of_an_autoscaler_and_released_when_idle(aws_cluster, monkeypatch):
    monkeypatch.setattr("tgsweep.sweep.workers.pool.IDLE_SECONDS", 0)
    workers, counts = workers_for(Resources(trials_per_gpu=2), autoscaled=True), []

    for jobs in (9, 100, 3, 0):
        workers.gpus.queue.take_all()
        for seed in range(jobs):
            workers.gpus.queue.push([Job(small_spec("tgn", seed))], (0,))
        workers.resize()
        counts.append(len(workers.gpus._workers))

    assert counts == [5, 8, 2, 0]


@pytest.fixture
def aws_cluster(monkeypatch):
    """Its workers are asked for, and never start."""
    monkeypatch.setattr(capacity, "_AUTOSCALER_CONFIG", Path(__file__).parents[2] / "cluster.yaml")
    monkeypatch.setattr(WorkerActor, "options", partial(_on_no_node, WorkerActor.options))


def _on_no_node(options, **given):
    return options(**given, resources={"a node that has yet to start": 1})


def test_only_as_many_cpu_workers_start_and_run_as_the_memory_holds(monkeypatch):
    data, folder = dataset_of(random_rows(0)), SweepFolder(Path("sweep"))
    folder.save_dataset(data)
    queue, memory = JobQueue([data.checksum]), [3000]
    for seed in range(8):
        spec = small_spec("static", seed, epochs=2).model_copy(update={"data": data.checksum})
        queue.push([Job(spec)], (0,))
    monkeypatch.setattr(capacity, "_memory_mb", lambda node: memory[0])

    def step():
        workers.resize()
        while workers.cpus.starting:
            list(workers.collect(timeout=1))
        workers.hand_out(lambda job: (job, shards.inputs(job)))
        counts, outcomes = (len(workers.cpus._workers), workers.lanes), []
        while workers.lanes:
            outcomes += [outcome for _, outcome in workers.collect(timeout=1)]
        return counts, outcomes[0]

    with (
        closing(Shards(folder.path)) as shards,
        closing(WorkerPools(Resources(device="cpu"), queue, print)) as workers,
    ):
        unmeasured, first = step()
        measured, second = step()
        memory[0] = first.private_mb
        crowded, _ = step()

    assert (unmeasured, measured, crowded) == ((1, 1), (2, 2), (2, 1))
    assert [len(each.training.curve) for each in (first, second)] == [1, 2]
    assert 50 < first.private_mb < first.usage.peak_memory_mb


def test_a_gpu_that_pytorch_cannot_use_stops_the_sweep_with_the_cure():
    config = {"datasets": [str(write_events("events.csv"))], "models": ["tgn"], "seeds": 1}

    with pytest.raises(tgsweep.ClusterError, match="cannot use the GPU") as raised:
        tgsweep.launch(config, out="sweep", mlflow=False)

    assert "uv pip install --reinstall-package torch" in str(raised.value)
    assert "resources.device=cpu" in str(raised.value)
    assert [trial.state for trial in tgsweep.status("sweep").trials] == ["pending"]


def test_the_api_runs_the_whole_protocol_on_cpus_beside_such_a_gpu():
    events = str(write_events("events.csv"))
    lines = Path(events).read_text().splitlines()
    Path(events).write_text(
        "".join(f"{line},{'kind' if not i else i % 2}\n" for i, line in enumerate(lines))
    )
    typed = {"path": events, "columns": {"rel": "kind"}}
    config = {
        "datasets": [
            {**typed, "name": "fine", "split": {"by": "steps", "step": 10}},
            {**typed, "name": "same", "split": {"by": "steps", "step": 10}},
            {**typed, "name": "coarse", "split": "steps", "discretise": 10},
        ],
        "variants": [["fine", "coarse"]],
        "models": ["edgebank", {"name": "static", "params": {"epochs": 1, "negative_ratio": 3}}],
        "seeds": 2,
        "evaluation": {
            "negatives": ["all", {"count": 5}, {"horizon": 2}, "historical", "inductive"],
            "filter": ["raw", "static", "time-aware"],
            "ties": ["expected", "pessimistic"],
            "averaging": ["event", "source"],
            "by_time": 2,
            "by_relation": True,
            "prevalence": 0.01,
        },
        "resources": {"device": "cpu"},
    }

    sweep = tgsweep.launch(config)

    tables = sweep.tables
    assert ray.is_initialized()
    assert (sweep.failed, len(tables.trials), len(os.listdir(sweep.path / "trials"))) == (0, 9, 6)
    results = tables.results.query("split == 'test'")
    assert set(results["negatives"]) == {
        "all",
        "random-5",
        "random-within2",
        "historical",
        "inductive",
    }
    fine, same = (results.query("dataset == @name")["value"].tolist() for name in ("fine", "same"))
    assert fine == same
    mrr = results.query(
        "dataset == 'fine' and model == 'edgebank' and negatives == 'all' and metric == 'mrr'"
        " and ties == 'expected' and averaging == 'event'"
    ).set_index(["filter", "slice"])
    assert (
        mrr["value"]["raw", "all"]
        <= mrr["value"]["time-aware", "all"]
        < mrr["value"]["static", "all"]
    )
    for prefix in ("time:", "relation:"):
        parts = mrr.loc["raw"].filter(like=prefix, axis=0)
        assert len(parts) == 2
        assert parts["thin"].all()
        assert np.average(parts["value"], weights=parts["count"]) == pytest.approx(
            mrr["value"]["raw", "all"]
        )
    deployed = tables.calibration.query("prior == 'deployed'")
    assert set(deployed.dropna(subset="refused")["negatives"]) == {"historical", "inductive"}
    assert set(deployed.dropna(subset="brier")["negatives"]) == {"random-5", "random-within2"}
    assert set(zip(tables.variants["model"], tables.variants["unit"], strict=True)) == {
        ("edgebank", "source block"),
        ("static", "run and source block"),
    }


def test_a_shift_study_gives_shares_signals_tables_and_a_figure(monkeypatch):
    sizes = {"entities": 200, "relations": 8, "timestamps": 28, "facts": 20, "regime": "break"}
    tlogic = {"name": "tlogic", "label": "_a|b & $c$", "params": {"walks": [5, 9], "alpha": [0, 1]}}
    config = {
        "datasets": [{"generator": "periodicity", "name": "drift", "seeds": 2, **sizes}],
        "models": ["edgebank", tlogic],
        "seeds": 2,
        "resources": {"device": "cpu"},
    }
    sent, remove = [], JobQueue.remove
    monkeypatch.setattr(
        JobQueue, "remove", lambda self, bundle: sent.append(bundle) or remove(self, bundle)
    )

    sweep = tgsweep.launch(config, out="sweep")

    rules = [
        {(j.spec.data, j.spec.seed, j.spec.params["walks"]) for j in b} for b in sent if len(b) > 1
    ]
    assert [len(each) for each in rules] == [1] * 8, "each rule set is learned on one worker"
    results = sweep.tables.results.query("split == 'test' and metric == 'mrr'")
    assert {"signal:H", "signal:L", "signal:N", "time:25", "time:28"} <= set(results["slice"])
    whole = results[results["slice"] == "all"].set_index(["model", "data_seed"]).sort_index()
    shares = whole["value"]["edgebank"] / whole["value"]["oracle"]
    assert whole["oracle_share"]["edgebank"].tolist() == shares.tolist()
    assert "oracle" not in {
        *sweep.tables.comparisons["model_a"],
        *sweep.tables.comparisons["model_b"],
    }
    table = Path("sweep/tables/periodicity-mrr.md").read_text()
    assert f" | {100 * shares.mean():.1f} |" in table
    assert r"| \_a\|b \& \$c\$ |" in table
    assert r"\_a\textbar{}b \& \$c\$ &" in Path("sweep/tables/periodicity-signals.tex").read_text()
    assert "_a|b &amp; $c$" in Path("sweep/figures/periodicity-by-time.svg").read_text()
    assert tgsweep.resume("sweep").tables.results.equals(sweep.tables.results)


def test_probes_are_ordinary_trials_that_end_in_a_scorecard():
    write_events("events.csv", events=1500)
    tiny = {"epochs": 1, "width": 4, "time_width": 4, "batch_size": 500}
    config = {
        "datasets": [{"path": "events.csv", "probe_step": 10}],
        "models": [
            "edgebank",
            {"name": "jodie", "datasets": [], "params": tiny},
            {
                "name": "jodie",
                "label": "diverges",
                "datasets": [],
                "params": tiny | {"lr": 1e30, "epochs": 3},
            },
        ],
        "seeds": 2,
        "probes": [
            *(
                {"name": name, "models": ["edgebank", "jodie"]}
                for name in ("granularity", "direction")
            ),
            {"name": "density", "ratios": [1, 2]},
            {"name": "periodicity", "seeds": 1, "periods": 2, "repeats": 2, "models": "edgebank"},
        ],
        "resources": {"device": "cpu"},
    }

    sweep = tgsweep.launch(config, out="sweep")

    card = sweep.tables.scorecard.set_index(["model", "probe"])
    assert card["verdict"]["edgebank"]["periodicity"] == card["verdict"]["jodie"]["density"] == "no"
    assert card["runs"]["jodie"]["density"] == 2
    assert card.loc["diverges"][["verdict", "note"]].values.tolist() == [
        ["n/a", "a trial has failed or is pending"]
    ]
    assert set(sweep.tables.results["dataset"]) == {"events"}
    trials = sweep.tables.trials.query("model == 'jodie'").groupby("dataset")["trial"].agg(set)
    assert trials["density / events / 1"] == trials["direction / events / typical"]
    for name in ("scorecard.csv", "tables/granularity-auroc.tex", "figures/periodicity.svg"):
        assert Path("sweep", name).stat().st_size
    lost = next(Path("sweep/predictions").glob("*/probe-direction*.parquet"))
    lost.unlink()
    assert tgsweep.resume("sweep").tables.probes.equals(sweep.tables.probes)
    runs = MlflowClient(f"sqlite:///{Path('mlflow.db').absolute()}").search_runs(["1"])
    assert any("probe.density.true_density" in run.data.metrics for run in runs)


def pruning_study(search):
    params = {"lr": [3e-2, 1e-2, 1e-7, 1e30, 1e-6, 2e-2], "epochs": 5, "width": 8}
    lasting = {"active_share": 1, "loyalty": 0.95, "nodes": 40, "events": 600}
    return {
        "datasets": [{"generator": "conversations", **lasting}],
        "models": [{"name": "static", "params": params}],
        "seeds": 2,
        "search": search,
        "resources": {"device": "cpu", "workers": 1},
    }


def test_pruning_judges_the_mean_over_seeds_and_can_be_taken_back():
    pruner = {"pruner": "median", "first_rung": 2, "factor": 2, "round": 2}

    pruned = tgsweep.launch(pruning_study(pruner), out="sweep")
    steps, states = (pruned.tables.trials[name].tolist() for name in ("train_steps", "state"))
    runs = MlflowClient(f"sqlite:///{Path('mlflow.db').absolute()}").search_runs(["1"])
    whole = tgsweep.launch(pruning_study("grid"), out="sweep", mlflow=False)

    assert states[:10] == ["done"] * 4 + ["pruned"] * 2 + ["failed"] * 2 + ["pruned"] * 2
    assert steps[4] / steps[0] == 2 / 5
    assert [run.info.status for run in runs].count("KILLED") == states.count("pruned")
    assert whole.tables.trials["state"].tolist() == [
        each.replace("pruned", "done") for each in states
    ]
    continued = whole.contents.trials[4].record
    data = whole.contents.folder.dataset(continued.spec.data)
    assert continued.training.curve == trained(continued.spec, data).training.curve


def test_a_time_limit_counts_across_checkpoints_and_fails_only_its_trial():
    endless = {"epochs": 10**6, "patience": 10**6, "width": 2}
    config = {
        "datasets": [str(write_events("events.csv"))],
        "models": [{"name": "static", "params": endless}, "edgebank"],
        "seeds": 1,
        "resources": {"device": "cpu", "workers": 1, "trial_seconds": 4, "checkpoint_seconds": 0},
    }

    slow, quick = tgsweep.launch(config, mlflow=False).contents.trials

    assert (slow.state, quick.state) == ("failed", "done")
    assert "trial_seconds" in slow.record.cause
    assert "Traceback" in slow.record.error


def test_slurm_s_warning_stops_a_sweep_at_its_trials_next_checkpoints(monkeypatch):
    for name in ("SLURM_JOB_ID", "SLURM_JOB_NUM_NODES", "SLURMD_NODENAME"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setattr(slurm, "_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("tgsweep.api.sweeps.choose_launcher", lambda _: slurm.Slurm())
    run = WorkerPools.hand_out

    def warned_once_running(self, prepare):
        run(self, prepare)
        if self.lanes:
            signal.raise_signal(signal.SIGUSR1)

    monkeypatch.setattr(WorkerPools, "hand_out", warned_once_running)
    config = {
        "datasets": [str(write_events("events.csv"))],
        "models": [{"name": "static", "params": {"epochs": 5, "width": 2}}],
        "resources": {"device": "cpu", "workers": 1},
    }

    with pytest.raises(tgsweep.ClusterError, match="time is up"):
        tgsweep.launch(config, out="sweep", mlflow=False)

    [record] = [trial.record for trial in tgsweep.status("sweep").trials if trial.record]
    assert len(record.training.curve) == 1
    assert SweepFolder(Path("sweep")).paused_checkpoint(record.spec.id)


def test_a_worker_that_hangs_is_replaced_and_its_trial_fails(monkeypatch):
    monkeypatch.setattr("tgsweep.sweep.workers.pool.GRACE_SECONDS", 0)
    workers = workers_for(Resources(device="cpu"), tgn=1)
    list(workers.collect(timeout=100))
    process = ray.get(workers.cpus._workers[0].actor.__ray_call__.remote(lambda _: os.getpid()))

    os.kill(process, signal.SIGSTOP)
    workers.hand_out(lambda job: (replace(job, time_limit=0.01), []))
    [(_, outcome)] = workers.collect(timeout=0.1)
    os.kill(process, signal.SIGKILL)

    assert "within a single step" in outcome.error
    assert not workers.cpus._workers


def test_a_full_disk_stops_the_sweep_with_a_folder_that_resumes(monkeypatch):
    Path("study.yaml").write_text("{datasets: e.csv, models: {name: edgebank, params: search}}")
    write_events("e.csv")
    monkeypatch.delenv("RAY_ADDRESS")
    monkeypatch.setattr("signal.signal", lambda *_: None)
    command = [
        "launch",
        "study.yaml",
        "--no-mlflow",
        "--set",
        "resources={device: cpu, workers: 1}",
    ]

    def run(room):
        left = iter(range(room))

        def fsync(_):
            if next(left, None) is None:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            return CliRunner().invoke(app, command)

    planning, training, whole = run(1), run(14), run(1000)

    assert (planning.exit_code, training.exit_code, whole.exit_code) == (1, 1, 0)
    assert "No space left on device" in planning.stderr
    assert "No space left on device. Finished trials are kept" in training.stderr
    assert "continue with: tgsweep resume sweeps/study" in training.stderr
    assert [trial.state for trial in tgsweep.status("sweeps/study").trials] == ["done"] * 7
    assert not list(Path().rglob("*.draft"))


STALLING = """
import pathlib, time
import tgsweep
from tgsweep.evaluation import progress

class Stalls(tgsweep.Model):
    def rows_per_call(self):
        return 10

    def score(self, past, queries):
        self.calls, progress.LONG_SECONDS = getattr(self, "calls", 0) + 1, 0
        for _ in range(600 * (self.calls == 4)):
            if not pathlib.Path({seen!r}).exists():
                time.sleep(0.1)
        return queries.candidates.float()
"""


def test_a_long_evaluation_shows_its_progress(monkeypatch):
    monkeypatch.setattr("tgsweep.sweep.driver._SECONDS_BETWEEN_ESTIMATES", 0)
    Path("stalling.py").write_text(STALLING.format(seen=str(Path("seen").absolute())))
    shown = []

    class Watcher(Listener):
        def update(self, progress):
            shown.append(progress.evaluations)
            if any(reached.share for _, reached in progress.evaluations):
                Path("seen").touch()

    config = {"datasets": [write_events("e.csv")], "models": ["stalling.py:Stalls"]}
    tgsweep.launch(config | {"resources": {"device": "cpu"}}, mlflow=False, listener=Watcher())

    model, reached = next(each for running in shown for each in running if each[1].share)
    assert (model, reached.split, shown[-1]) == ("Stalls", "val", [])
    assert 0.25 < reached.share < 0.5
