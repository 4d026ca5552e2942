"""Who gets which job, how many share a GPU, and the cluster files."""

import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.exceptions import ActorDiedError, OutOfMemoryError, RayTaskError
from typer.testing import CliRunner

from tests.support import small_spec
from tgsweep.checks.harness import dataset_of, random_rows, stepper_of
from tgsweep.cli import app
from tgsweep.evaluation.steps import run_to_end
from tgsweep.store.folder import SweepFolder
from tgsweep.store.schema import RemoteJob
from tgsweep.sweep.config.loading import read_mapping
from tgsweep.sweep.config.schema import Resources
from tgsweep.sweep.launchers.ray_up import started_from_here
from tgsweep.sweep.workers.actors import failure
from tgsweep.sweep.workers.capacity import possible_nodes
from tgsweep.sweep.workers.fallbacks import Fallbacks
from tgsweep.sweep.workers.job_queue import JobQueue
from tgsweep.sweep.workers.pool import cause_of_death
from tgsweep.sweep.workers.shares import GpuShares, NodeShares
from tgsweep.trial.limits import limited
from tgsweep.trial.spec import Job, Outcome
from tgsweep.trial.usage import peak_resident_mb

ROOT = Path(__file__).parents[2]


def job(data="a", seed=0, **params):
    return Job(small_spec("tgn", seed, **params).model_copy(update={"data": data}))


def test_a_gpu_takes_as_many_trials_as_their_measured_memory_allows():
    gpu_shares = GpuShares(None)
    assert (gpu_shares.share(job()), gpu_shares.ready_to_send(job()).seconds) == (1 / 4, 0)

    gpu_shares.measured(job(), 0.01)
    gpu_shares.measured(job(width=64), 0.3)
    gpu_shares.measured(job("b", width=64), 0.9)

    assert gpu_shares.share(job(seed=1, lr=0.5)) == gpu_shares.share(job("c")) == 1 / 8
    assert gpu_shares.ready_to_send(job("c")) == job("c")
    assert [gpu_shares.share(job(data, width=64)) for data in "abc"] == [0.375, 1, 1]
    assert gpu_shares.share(job(width=16)) == 1 / 4


@pytest.mark.parametrize("override", [None, 8])
def test_running_out_of_memory_halves_the_company_until_there_is_none(override):
    gpu_shares, shares = GpuShares(override), []
    gpu_shares.measured(job(), 0.01)

    while gpu_shares.give_more(job(), share := gpu_shares.share(job())):
        shares.append(share)

    assert (shares, share) == ([1 / 8, 1 / 4, 1 / 2], 1)
    assert (gpu_shares.share(job(seed=5)), gpu_shares.share(job("b"))) == (1, 1 / 8)


def test_an_override_ignores_measurements_and_a_suspect_runs_alone():
    gpu_shares = GpuShares(20)
    gpu_shares.measured(job(), 0.5)
    shares = []
    for event in (gpu_shares.suspect, gpu_shares.suspect, gpu_shares.clear):
        event(job(seed=1))
        shares.append(gpu_shares.share(job(seed=1)))

    assert shares == [1 / 20, 1, 1 / 20]


def test_a_cpu_job_reserves_what_its_kind_or_else_its_model_has_been_seen_to_need():
    shares = NodeShares(None)
    assert (shares.share(job()), NodeShares(0.5).share(job())) == (2000, 500)

    shares.measured(job(), 400)
    assert (shares.share(job(seed=1)), shares.share(job(width=64))) == (500, 800)
    shares.measured(job("b"), 6000)
    assert [shares.share(job(data)) for data in "abc"] == [500, 7500, 7500]
    assert shares.share(Job(small_spec("edgebank"))) == 2000


def test_a_failure_is_told_from_a_setback():
    def remote(cause):
        return RayTaskError("task", "", cause).as_instanceof_cause()

    errors = [torch.OutOfMemoryError(), ActorDiedError(), remote(ActorDiedError())]
    errors += [ValueError("out of range"), remote(ValueError())]

    assert [failure(each).retry_reason for each in errors] == [
        "out of memory",
        "data lost",
        "data lost",
        None,
        None,
    ]


def test_a_kind_goes_without_what_failed_for_it_and_only_once():
    fallbacks = Fallbacks(Resources())
    mismatch = Outcome(error="they differ\nTraceback", retry_reason="not captured")
    sent = fallbacks.applied_to(job())

    assert (sent.eager_because, fallbacks.add(sent, mismatch)) == (None, True)
    again = fallbacks.applied_to(job(seed=1))
    assert again.eager_because == "they differ"
    assert not fallbacks.add(again, Outcome(retry_reason="out of memory"))
    assert not any(fallbacks.applied_to(each).eager_because for each in (job("b"), job(width=4)))


@pytest.mark.parametrize(("setting", "retried"), [("auto", True), (True, False)])
def test_an_operator_without_a_deterministic_kernel_fails_only_where_one_was_demanded(
    setting, retried
):
    fallbacks, before = Fallbacks(Resources(deterministic=setting)), torch.zeros(1)
    torch.set_deterministic_debug_mode("error")
    try:
        with pytest.raises(RuntimeError) as raised:
            before.put_(torch.tensor([0]), torch.ones(1))
    finally:
        torch.set_deterministic_debug_mode("default")

    assert fallbacks.add(replace(job(), deterministic=True), failure(raised.value)) == retried
    assert fallbacks.applied_to(job()).deterministic is (not retried)


def test_a_death_is_put_down_to_memory_only_on_evidence():
    raised = RayTaskError("run", "", RuntimeError("Invalid device argument"))
    causes = [cause_of_death(each) for each in (raised, ActorDiedError(), OutOfMemoryError(""))]

    assert causes[0] == "RuntimeError: Invalid device argument"
    assert ["memory" in cause for cause in causes] == [False, False, True]


def test_workers_stay_with_their_dataset_and_otherwise_spread_over_the_first():
    job_queue = JobQueue("abcd")
    for data in "dcba":
        for seed in (1, 0):
            job_queue.push([job(data, seed)], (seed,))

    assert job_queue.next_for(["a", "d"], [["a"]]) == [job("d", 0)]
    assert job_queue.next_for(["gone"], [["a"], ["b", "a"]]) == [job("b", 0)]
    assert job_queue.next_for([], [["a"], ["b"], ["c"], ["a"], ["d"]]) == [job("b", 0)]
    for _ in range(2):
        job_queue.remove(job_queue.next_for(["d"]))
    assert (job_queue.next_for(["d"]), len(job_queue)) == ([job("a", 0)], 6)


@pytest.mark.skipif(peak_resident_mb() is None, reason="Linux only")
def test_a_trial_past_its_memory_limit_fails_where_it_was():
    def run(megabytes):
        work = stepper_of(replace(job(), spec=small_spec("edgebank")), dataset_of(random_rows(0)))
        return run_to_end(limited(work, None, megabytes))

    assert run(10**6).training.validation
    with pytest.raises(MemoryError, match="trial_memory_gb"):
        run(1)


@pytest.mark.parametrize("name", ["cluster.yaml", "cluster-ssh.yaml"])
def test_a_cluster_file_passes_ray_s_validation_and_installs_this_project(name):
    config = prepare_config(read_mapping(ROOT / name))

    validate_config(config)

    assert all((ROOT / each).exists() for each in config["file_mounts"].values())
    assert {"pyproject.toml", "uv.lock", "tgsweep", "configs"} <= set(
        config["file_mounts"].values()
    )
    for commands in (config["head_setup_commands"], config["worker_setup_commands"]):
        assert any("uv sync --locked --no-dev --extra cluster" in each for each in commands)
        assert not any("pip install" in each for each in commands)
    assert ".bashrc" not in json.dumps(config)
    assert "RAY_AUTH_MODE" not in json.dumps(config)
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]


def test_the_aws_cluster_has_a_head_that_trains_nothing_and_spot_gpus_on_demand():
    config = read_mapping(ROOT / "cluster.yaml")
    workers = config["available_node_types"]["gpu"]

    images = {each["node_config"]["ImageId"] for each in config["available_node_types"].values()}
    assert [image.startswith("resolve:ssm:/aws/service/") for image in images] == [True]
    assert possible_nodes(config) == [{"CPU": 0}] + [{"CPU": 4, "GPU": 1}] * 8
    assert (workers["min_workers"], workers["node_config"]["InstanceMarketOptions"]) == (
        0,
        {"MarketType": "spot"},
    )


def test_a_cluster_that_was_started_from_here_is_pointed_out_until_it_is_down(
    monkeypatch, tmp_path
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    shutil.copy(ROOT / "cluster-ssh.yaml", ".")
    assert not list(started_from_here())
    Path("ray-config-0").write_text(json.dumps({"config": read_mapping(Path("cluster-ssh.yaml"))}))
    Path("ray").mkdir()

    def hints(state):
        Path("ray/cluster-tgsweep-ssh.state").write_text(
            json.dumps({"192.0.2.1": {"state": state}})
        )
        return list(started_from_here())

    assert hints("running")[0].endswith("--address cluster-ssh.yaml")
    assert not hints("terminated")


def test_a_folder_that_is_on_a_cluster_is_not_written_to_here():
    folder = SweepFolder(Path(shutil.copytree(ROOT / "tests/formats/1", "sweep")))
    folder.save_remote_job(RemoteJob(cluster="my cluster.yaml", job="tgsweep-1"))
    commands = (["status", "sweep"], ["resume", "sweep"], ["launch", "grid", "--out", "sweep"])
    commands += (["resume", "sweep", "--address", str(ROOT / "cluster.yaml")],)
    Path("my cluster.yaml").touch()

    results = [CliRunner().invoke(app, command) for command in commands]

    assert [result.exit_code for result in results] == [0, 2, 2, 2]
    assert all("resume sweep --address 'my cluster.yaml'" in each.output for each in results)


def test_status_gives_the_time_left_only_while_the_sweep_runs():
    folder = SweepFolder(Path(shutil.copytree(ROOT / "tests/formats/1", "sweep")))

    with folder.writing():
        folder.save_seconds_left(3725.2)
        running = CliRunner().invoke(app, ["status", "sweep"]).stdout

    assert "About 1:02:05 left" in running
    assert "left" not in CliRunner().invoke(app, ["status", "sweep"]).stdout
