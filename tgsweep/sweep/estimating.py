"""How long a sweep would take on this machine, from a few timed steps of each kind of trial."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from statistics import fmean
from typing import NamedTuple

import pandas as pd
import torch

from tgsweep.allocation import cpu_count
from tgsweep.data.dataset import Dataset
from tgsweep.data.shards import EvalSet, Shard
from tgsweep.errors import CaptureError, InputError, UnusableGpuError
from tgsweep.graph.tensors import to_arrays, to_device
from tgsweep.store.schema import Cell
from tgsweep.sweep.config.model_entry import ModelEntry
from tgsweep.sweep.config.schema import SweepConfig
from tgsweep.sweep.planning.cells import Loaded, model_of, plan_cells
from tgsweep.sweep.search.study import Point, Search
from tgsweep.training.capture import CapturedPasses
from tgsweep.trial.device import keep_freed_memory, seeded_apart
from tgsweep.trial.gpu import GPU, start_gpu
from tgsweep.trial.spec import EvalSetKey, Job, TrialSpec
from tgsweep.trial.timing import Cost, measure_cost

_CPU = torch.device("cpu")
_TIMED_POINTS = 3  # of a search space
_LOOKED_AT = 1000  # configurations, to find those that share work
_START_SECONDS = 15  # Ray, the workers' imports and the report; see docs/performance.md


class Estimate(NamedTuple):
    """The time that a sweep would take on this machine."""

    table: pd.DataFrame  # dataset, model, trials, seconds (of one worker)
    workers: dict[str, int]  # by the name of their device
    seconds: float  # from launch to report


class _Timing(NamedTuple):
    events: int  # of the graph that was timed
    training: float  # seconds, as a mean over the search space
    test: float


class _Bench:
    """A dataset on a device, for timing jobs."""

    def __init__(self, dataset: Dataset, device: torch.device) -> None:
        self._host, self._given = Shard.build(dataset), dataset.given_negatives
        self._shard, self._device = to_device(to_arrays(self._host), device), device
        self._eval_sets: dict[EvalSetKey, EvalSet] = {}

    def cost(self, test: Job) -> Cost:
        for key in {*test.eval_sets, *Job(test.spec).eval_sets} - self._eval_sets.keys():
            eval_set = EvalSet.build(self._host, *key, self._given)
            self._eval_sets[key] = to_device(to_arrays(eval_set), self._device)
        measure = partial(measure_cost, test, self._shard, self._eval_sets)
        if self._device == _CPU:
            return measure()
        with torch.cuda.stream(torch.cuda.Stream(GPU)):  # the default one cannot be captured
            try:
                return measure(CapturedPasses())
            except CaptureError:
                return measure()


def estimate(
    config: SweepConfig,
    datasets: list[Loaded],
    epochs: int | None,
    on_timing: Callable[[str], None],
) -> Estimate:
    """Times each kind of trial. It counts with all its epochs, or `epochs` if that is fewer."""
    resources = config.resources
    gpus = 0 if resources.device == "cpu" else torch.cuda.device_count()
    if gpus or resources.device == "gpu":
        try:
            start_gpu()
        except UnusableGpuError as error:
            raise InputError(str(error)) from error
    keep_freed_memory()
    with seeded_apart(resources.threads):
        rows = list(_rows(config, datasets, bool(gpus), epochs, on_timing))
    cells = pd.DataFrame(rows, columns=["dataset", "model", "gpu", "trials", "seconds", "longest"])
    gpus *= bool(cells["gpu"].any())
    workers, seconds = {}, [cells["longest"].max()]
    for on_gpu, own in cells.groupby("gpu"):
        room = gpus if on_gpu else max(1, cpu_count() // resources.threads - gpus)
        name = torch.cuda.get_device_name(GPU) if on_gpu else "cpu"
        workers[name] = min(room, resources.workers or room)
        seconds.append(own["seconds"].sum() / workers[name])
    return Estimate(
        cells.groupby(["dataset", "model"], sort=False)[["trials", "seconds"]].sum().reset_index(),
        workers,
        _START_SECONDS + max(seconds),
    )


def _rows(
    config: SweepConfig,
    datasets: list[Loaded],
    has_gpu: bool,
    epochs: int | None,
    on_timing: Callable[[str], None],
) -> Iterator[tuple[str, str, bool, int, float, float]]:
    timings: dict[tuple[str, str], _Timing] = {}  # one generation seed stands for the others
    for dataset, cells in plan_cells(config, datasets):
        bench_on = cache(partial(_Bench, dataset))
        for cell in cells:
            on_gpu = has_gpu and config.resources.wants_gpu(model_of(cell, config)[0].config)
            if (kind := (cell.dataset.name, cell.model)) not in timings:
                on_timing(f"{cell.model} on {cell.dataset.name}")
                bench = bench_on(GPU if on_gpu else _CPU)
                try:
                    timings[kind] = _time(config, cell, bench, epochs)
                except Exception as error:
                    cause = f"{type(error).__name__}: {error}"
                    raise InputError(
                        f"{cell.model} fails on {cell.dataset.name}: {cause}"
                    ) from error
            events, training, test = timings[kind]
            scale, runs = cell.dataset.events / events, len(cell.seeds)
            seconds = scale * runs * (cell.planned * training + test)
            longest = scale * (training + test)
            yield cell.heading, cell.model, on_gpu, runs * cell.planned, seconds, longest


def _time(config: SweepConfig, cell: Cell, bench: _Bench, epochs: int | None) -> _Timing:
    model, validation = model_of(cell, config)

    def seconds(params: Point) -> tuple[float, float]:
        spec = TrialSpec(
            data="",
            model=model.key,
            params=params,
            seed=cell.seeds[0],
            validation=validation,
            protocol=config.protocol,
        )
        cost = bench.cost(Job(spec, tuple(cell.protocols)))
        most = int(params.get("epochs") or 0)
        return cost.rest + cost.epoch * min(most, epochs or most), cost.test

    groups = _sharing_work(model, config)
    timed = groups[:: -(-len(groups) // _TIMED_POINTS)]
    training, tests = [], []
    for first, *others in timed:
        cold, test = seconds(first)
        warm = seconds(others[-1])[0] if others else 0
        training.append((cold + len(others) * warm) / (1 + len(others)))
        tests.append(test)
    return _Timing(cell.dataset.events, fmean(training), fmean(tests))


def _sharing_work(model: ModelEntry, config: SweepConfig) -> list[list[Point]]:
    """Groups the first round's parameters by `shared_work`. All but a group's first cost less."""
    groups = defaultdict(list)
    for place, point in enumerate(next(Search(model, config.search).rounds())[:_LOOKED_AT]):
        params = model.resolve(point)
        groups[model.config.model_validate(params).shared_work or place].append(params)
    return list(groups.values())
