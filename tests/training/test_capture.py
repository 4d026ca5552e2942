"""The CUDA path, as far as a CPU can check it, and on a GPU where there is one."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.support import ALL, CAPTURABLE, VARIANTS, small_spec
from tgsweep.checks.harness import dataset_of, random_rows, stepper_of, trained
from tgsweep.checks.recording import record
from tgsweep.data.sampling_config import Negatives
from tgsweep.data.shards import EvalSet, Shard
from tgsweep.errors import CaptureError
from tgsweep.evaluation.protocol import EvalProtocol
from tgsweep.evaluation.replay import Replay
from tgsweep.evaluation.steps import eager_pass, run_to_end
from tgsweep.graph.tensors import to_arrays, to_device
from tgsweep.models.catalog import MODELS
from tgsweep.models.layers.basic import Dropout
from tgsweep.training.capture import CapturedPasses
from tgsweep.training.loop import train
from tgsweep.trial.device import SharedDevice
from tgsweep.trial.gpu import start_gpu
from tgsweep.trial.run import build_model, run_job
from tgsweep.trial.spec import Job


def uneven_dataset(features=2):
    rows = random_rows(0, events=900, nodes=30, times=150, features=features)
    rows["time"][:120] = 40  # one timestamp of several batches
    return dataset_of(rows, 30, (90, 120), node_features=features)


def train_with(make_pass, spec, data):
    shard = Shard.build(data)
    eval_set = EvalSet.build(shard, "val", spec.validation.negatives)
    model = build_model(spec, shard)
    return run_to_end(train(model, shard, eval_set, spec.validation, spec.seed, make_pass))[0]


@pytest.mark.parametrize(
    ("variant", "params", "features"),
    [
        *((variant, {}, 2) for variant in CAPTURABLE),
        *((variant, {}, 0) for variant in CAPTURABLE if variant in MODELS),
        ("tgn", {"negatives": "historical", "replace": "both", "negative_ratio": 3}, 2),
    ],
)
def test_replayed_steps_never_wait_and_equal_eager_ones(variant, params, features):
    spec, data, graphs = small_spec(variant, **params), uneven_dataset(features), []
    # At the higher rate, TPNet's norm over nearly equal slots magnifies rounding.
    rate = 3e-4 if variant == "tpnet" else 1e-3
    if "epochs" in spec.params:
        spec = small_spec(variant, epochs=5, lr=rate, **params)

    def capture(function):
        graphs.append(record(function))
        return graphs[-1]

    replayed = train_with(passes := CapturedPasses(capture), spec, data)
    eager = train_with(eager_pass, spec, data)

    assert [epoch.loss for epoch in replayed.curve] == pytest.approx(
        [epoch.loss for epoch in eager.curve], abs=1e-4
    )
    assert passes.replays >= 0.8 * eager.steps
    assert len(graphs) <= 6


@pytest.mark.parametrize("variant", CAPTURABLE)
def test_replayed_validation_gives_the_eager_scores(variant):
    shard = Shard.build(uneven_dataset())
    eval_set, model = (
        EvalSet.build(shard, "val", Negatives(count=2)),
        build_model(small_spec(variant), shard),
    )

    def scores(make_pass, runs):
        replay = Replay(model, shard, eval_set, make_pass=make_pass)
        for _ in range(runs):
            model.reset()
            predictions = run_to_end(replay.run())["time-aware"]
        return np.concatenate(predictions.labelled_scores())

    replayed = scores(CapturedPasses(record), runs=5)

    assert np.allclose(replayed, scores(eager_pass, runs=1), atol=1e-5)


def test_the_recording_notices_a_host_read():
    with pytest.raises(RuntimeError, match="waits for the GPU"):
        record(lambda: torch.ones(2).sum().item())


@pytest.fixture
def gpu_dropout(monkeypatch):
    """The CPU's own draws outside PyTorch, where no recording sees it."""
    monkeypatch.setattr(Dropout, "forward", torch.nn.Dropout.forward)


@pytest.mark.usefixtures("gpu_dropout")
@pytest.mark.parametrize("dropout", [0.0, 0.3])
@pytest.mark.parametrize(
    ("lost", "part"),
    [("_fused_adam_", "the gradients"), ("index_fill_", "memory.pending"), ("add_", "the loss")],
)
def test_a_capture_that_loses_an_operator_is_caught(lost, part, dropout):
    def capture(function):
        recording = record(function).__self__
        recording.operators = [
            each for each in recording.operators if each[0].overloadpacket.__name__ != lost
        ]
        return recording.replay

    data = dataset_of(random_rows(0, events=900, nodes=300, times=900), 300, (600, 750))

    with pytest.raises(CaptureError, match=f"differ in {part}"):
        train_with(CapturedPasses(capture), small_spec("tgn", dropout=dropout), data)


@pytest.mark.usefixtures("gpu_dropout")
def test_the_check_leaves_no_trace_in_the_results(monkeypatch):
    spec, data = small_spec("tgn", dropout=0.3), uneven_dataset()

    checked = train_with(passes := CapturedPasses(lambda function: function), spec, data)
    monkeypatch.setattr("tgsweep.training.capture.WARM_UP_STEPS", 10**6)
    unchecked = train_with(CapturedPasses(), spec, data)

    assert passes.replays
    assert checked.curve == unchecked.curve


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_tensor_is_made_on_the_data_s_device(variant):
    once = {"epochs": 1} if "epochs" in small_spec(variant).params else {}
    spec, shard = small_spec(variant, **once), Shard.build(uneven_dataset())
    sampled, ranked = EvalSet.build(shard, "val", Negatives()), EvalSet.build(shard, "test", ALL)
    model = build_model(spec, shard)
    if variant == "static":
        shard.collapsed()  # built on the host

    with torch.device("meta"):  # a tensor made without a device now holds nothing
        uncaptured = CapturedPasses(lambda function: function)
        run_to_end(train(model, shard, sampled, spec.validation, 0, uncaptured))
        results = run_to_end(
            Replay(model, shard, ranked, filters=["raw", "static", "time-aware"]).run()
        )

    assert len(results["raw"]) == len(ranked.facts)


def test_trials_that_share_a_device_give_what_they_give_alone():
    data, device = uneven_dataset(), SharedDevice(torch.device("cpu"))
    specs = [
        small_spec(name, seed, dropout=0.3) for name in ("tgn", "graphmixer") for seed in (0, 1)
    ]
    alone = [trained(spec, data).checkpoint for spec in specs]
    works = [stepper_of(Job(spec), data) for spec in [small_spec("tgn", lr=1e30), *specs]]

    diverged, *futures = map(device.submit, works)

    assert [future.result().checkpoint for future in futures] == alone
    assert isinstance(diverged.exception(), FloatingPointError)


def test_a_trial_with_slow_steps_gets_no_more_time_than_the_others(monkeypatch):
    clock, spent = [0.0], {"slow": 0.0, "quick": 0.0}
    monkeypatch.setattr("tgsweep.trial.device.time", SimpleNamespace(perf_counter=lambda: clock[0]))
    begun = set()

    def work(name, seconds):
        begun.add(name)
        while sum(spent.values()) < 10:
            clock[0] += seconds
            spent[name] += seconds * (len(begun) == 2)
            yield False

    device = SharedDevice(torch.device("cpu"))
    for future in [device.submit(work("slow", 0.1)), device.submit(work("quick", 1e-4))]:
        future.result()

    assert spent["quick"] == pytest.approx(spent["slow"], abs=0.25)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_captured_trials_on_a_gpu_equal_the_cpu_s():
    data, gpu = uneven_dataset(), torch.device("cuda", 0)
    host = Shard.build(data)
    start_gpu()
    shard, device = to_device(to_arrays(host), gpu), SharedDevice(gpu)

    def on_gpu(job):
        eval_sets = {
            key: to_device(to_arrays(EvalSet.build(host, *key)), gpu) for key in job.eval_sets
        }
        return device.submit(run_job(job, shard, eval_sets, CapturedPasses()))

    specs = [small_spec(variant) for variant in VARIANTS]
    noisy = [on_gpu(Job(small_spec("graphmixer", dropout=0.3))) for _ in range(2)]
    for spec, future in zip(specs, [on_gpu(Job(spec)) for spec in specs], strict=True):
        actual, expected = future.result(), trained(spec, data)
        losses = [[epoch.loss for epoch in side.training.curve] for side in (actual, expected)]
        assert losses[0] == pytest.approx(losses[1], abs=5e-3)
        test = Job(spec, (EvalProtocol(split="test", negatives=ALL),), actual.checkpoint)
        scores = [
            side.evaluations[0][1].score
            for side in (on_gpu(test).result(), run_to_end(stepper_of(test, data)))
        ]
        assert np.allclose(*scores, atol=1e-4)
    first, second = (future.result().training.curve[-1].loss for future in noisy)
    assert first == pytest.approx(second, abs=1e-3)
