"""Parts of the GPU path, in this process, on the simulated device."""

import gc
import threading
import weakref

import pytest
import torch

from tests.simulated_gpu.simulated_cuda import simulated_cuda
from tests.support import fitted, small_spec
from tgsweep.checks.harness import dataset_of, random_rows
from tgsweep.data.shards import Shard
from tgsweep.errors import UnusableGpuError
from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History
from tgsweep.graph.queries import Queries
from tgsweep.graph.tensors import to_arrays, to_device
from tgsweep.models.layers.basic import TimeEncoder
from tgsweep.training.capture import CapturedPasses
from tgsweep.trial.determinism import is_affordable, set_deterministic
from tgsweep.trial.device import SharedDevice
from tgsweep.trial.gpu import GPU, is_alive, start_gpu

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="simulates a GPU")


@pytest.mark.parametrize(
    ("defect", "cause", "build"),
    [("old driver", "driver on your system is too old", "auto"), ("old GPU", "no kernel", "cu126")],
)
def test_an_unusable_gpu_is_explained_with_the_build_that_fits(defect, cause, build):
    with simulated_cuda(defect=defect), pytest.raises(UnusableGpuError, match=cause) as raised:
        start_gpu()

    assert f"--torch-backend {build}`" in str(raised.value)


def test_a_context_is_dead_after_an_index_out_of_range():
    with simulated_cuda():
        row = torch.ones(3, device=GPU)
        assert is_alive()
        with pytest.raises(torch.AcceleratorError):
            row.index_select(0, torch.full((1,), 3, device=GPU))
        assert not is_alive()


@pytest.mark.parametrize("ticks_per_unit", [1, 1000])
def test_the_time_encoding_is_the_same_on_both_devices(ticks_per_unit):
    encoder = TimeEncoder(GraphInfo(nodes=2, ticks_per_unit=ticks_per_unit), 100, trainable=False)
    later = torch.randint(10**7 * ticks_per_unit, (500,), generator=torch.manual_seed(0))
    expected = encoder(later, later * 0)

    with simulated_cuda():
        later = later.to(GPU)
        actual = encoder.to(GPU)(later, later * 0).cpu()

    assert torch.equal(actual, expected)


@pytest.mark.parametrize(("slowdown", "affordable"), [(1.05, True), (1.2, False)])
def test_deterministic_kernels_are_used_where_they_cost_under_a_tenth(
    slowdown, affordable, monkeypatch
):
    now = [0.0]

    def clock():
        now[0] += slowdown if torch.are_deterministic_algorithms_enabled() else 1
        return now[0]

    monkeypatch.setattr("tgsweep.trial.determinism.perf_counter", clock)
    arrays = to_arrays(Shard.build(dataset_of(random_rows(0))))

    with simulated_cuda(), torch.cuda.stream(torch.cuda.Stream()):
        found = is_affordable(small_spec("jodie"), to_device(arrays, GPU), CapturedPasses())

    assert found == affordable


def test_each_trial_keeps_its_own_setting_for_deterministic_kernels():
    def work(deterministic):
        set_deterministic(deterministic)
        seen = set()
        for _ in range(200):
            yield True
            seen.add(torch.are_deterministic_algorithms_enabled())
        return seen

    with simulated_cuda():
        device = SharedDevice(GPU)
        found = [each.result() for each in [device.submit(work(on)) for on in (True, False)]]
    set_deterministic(False)

    assert found == [{True}, {False}]


def test_a_long_trial_never_shares_its_stream():
    over = threading.Event()

    def stream_of(long):
        while long and not over.is_set():
            yield True
        return torch.cuda.current_stream().cuda_stream

    with simulated_cuda():
        device = SharedDevice(GPU)
        long = device.submit(stream_of(True))
        short = {device.submit(stream_of(False)).result() for _ in range(70)}
        over.set()

        assert long.result() not in short


def test_a_failed_trial_s_tensors_are_freed(monkeypatch):
    from tgsweep.sweep.workers import actors
    from tgsweep.trial.spec import Job

    held = []

    def run_job(*_):
        cycle = [torch.ones(3, device=GPU)]
        cycle.append(cycle)
        held.append(weakref.ref(cycle[0]))
        yield False
        raise torch.OutOfMemoryError

    monkeypatch.setattr(actors, "run_job", run_job)
    monkeypatch.setattr(actors.Worker, "_data", lambda *_: (None, {}))
    monkeypatch.setattr("ray.wait", lambda *_, **__: None)
    monkeypatch.setattr("ray.util.get_node_ip_address", lambda: "127.0.0.1")
    gc.disable()
    try:
        with simulated_cuda():
            outcome = actors.Worker(gpu=True, threads=1).run(Job(None), [])
    finally:
        gc.enable()

    assert (outcome.retry_reason, outcome.spoiled_worker, held[0]()) == (
        "out of memory",
        False,
        None,
    )


@pytest.mark.parametrize("name", ["tcl", "dygformer"])
def test_padding_the_heads_for_a_gpu_changes_no_score(name):
    size = {"width": 6} if name == "tcl" else {"channel_width": 3}
    model, shard = fitted(name, dataset_of(random_rows(0, events=200)), **size)

    def scores(model, index):
        src, rel, dst, time = (each[-20:] for each in (index.src, index.rel, index.dst, index.time))
        return model.score(History(index, time), Queries(src, rel, time, dst[:, None])).cpu()

    expected = scores(model, shard.index)
    with simulated_cuda():
        actual = scores(model.to(GPU), to_device(to_arrays(shard), GPU).index)

    assert torch.allclose(actual, expected, atol=1e-5)
