"""Times every feature at one size and at ten times that, with its peak memory and its growth.

Each measurement is a process of its own, on one thread, with the imports done. A command counts
its own, and its peak is never below that of the process that starts it. Models are narrow, so that
whole epochs can be run and nothing hides behind their matrix products; `step` has the
published sizes.
"""

import argparse
import json
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from pydantic import TypeAdapter

import tgsweep
from jobs.benchmark.inputs import STREAMS, knowledge_graph, write_stream
from jobs.benchmark.measuring import peak_gb
from tgsweep.checks.harness import small_params
from tgsweep.data.catalog import Source
from tgsweep.data.dataset import Dataset
from tgsweep.data.loading import load
from tgsweep.data.negatives.pools import Facts
from tgsweep.data.sampling_config import Negatives
from tgsweep.data.shards import EvalSet, Shard
from tgsweep.evaluation.replay import Replay
from tgsweep.evaluation.steps import eager_pass, revealed_span, run_to_end
from tgsweep.graph.events import Span
from tgsweep.models.catalog import MODELS, ORACLE
from tgsweep.models.configs import TrainedConfig
from tgsweep.probes.base import Probe
from tgsweep.probes.catalog import NEGATIVES, PROBES
from tgsweep.probes.graphs import Graph
from tgsweep.probes.scorer import ProbeScorer
from tgsweep.reduce.tables import reduce
from tgsweep.training.loop import trainer_for
from tgsweep.trial.device import keep_freed_memory
from tgsweep.trial.run import build_model
from tgsweep.trial.spec import TrialSpec

Timings = Iterator[tuple[str, float, float]]  # what, seconds, and GB at the peak so far
_LARGE_DATA = 25  # times the events that models get, for what has no model in it
_DENSE_QUERIES = 300
_SLOW_GROWTH, _TOO_BRIEF = 15, 0.2  # a growth to flag, unless it takes fewer seconds than this


def timed(what: str, action: Callable[[], object]) -> tuple[str, float, float]:
    started = perf_counter()
    action()
    return what, perf_counter() - started, peak_gb()


def read(kind: str, events: int) -> Dataset:
    entry = write_stream(kind, events) if kind in STREAMS else knowledge_graph(events, kind)
    return load(TypeAdapter(Source).validate_python(entry))


def narrow(name: str) -> dict[str, Any]:
    params = small_params(MODELS[name].config) | ({"walk_length": 1} if name == "cawn" else {})
    return {key: value for key, value in params.items() if key not in ("batch_size", "epoch_steps")}


def data(kind: str, events: int) -> Timings:
    events *= _LARGE_DATA
    if kind not in STREAMS:
        yield timed("generating", partial(read, kind, events))
        return
    with ProcessPoolExecutor(1) as writer:  # whose memory is then not counted
        writer.submit(write_stream, kind, events).result()
    loaded = cache(partial(read, kind, events))
    yield timed("loading", loaded)
    dataset = loaded()
    yield timed("indexing", partial(Shard.build, dataset))
    shard = Shard.build(dataset)
    for sampler in ("random", "historical", "inductive"):
        negatives = Negatives.model_validate({"sampler": sampler, "count": 20})
        yield timed(f"20 {sampler} negatives", partial(EvalSet.build, shard, "test", negatives))


def model(name: str, kind: str, events: int) -> Timings:
    shard = Shard.build(read(kind, events))
    params = narrow(name) | ({"epoch_steps": events // 200} if name == "signalrank" else {})
    built = build_model(TrialSpec(data="", model=name, params=params, seed=0), shard)

    def train() -> None:
        built.fit(revealed_span(shard.index, shard.spans["train"]))
        if isinstance(built.config, TrainedConfig):
            run_to_end(trainer_for(built, shard, 0, eager_pass).epoch())

    def evaluate(eval_set: EvalSet) -> None:
        run_to_end(Replay(built, shard, eval_set).run())

    yield timed("an epoch", train)
    if kind in STREAMS:
        yield timed("evaluation", partial(evaluate, EvalSet.build(shard, "val", Negatives())))
    if kind not in STREAMS or built.tallies or name in ("static", "tgn", "signalrank"):
        everyone = EvalSet.build(shard, "test", Negatives(sampler="all"))
        if not built.tallies:  # it scores every node, so more queries as well would be 100 times
            start = shard.spans["test"].start
            few = Facts.of(shard.index, Span(start, start + _DENSE_QUERIES))
            everyone = replace(everyone, facts=few)
        yield timed("all nodes", partial(evaluate, everyone))


def probe(name: str, events: int) -> Timings:
    events *= _LARGE_DATA // 5
    nodes = round(events**0.5 * 4)  # so that all pairs grow as the events do
    sizes: dict[str, dict[str, Any]] = {
        "homophily": {"nodes": nodes, "steps": 12},
        "preferential_attachment": {"nodes": nodes, "steps": 12, "edges": events // 12},
    }
    chosen: Probe = PROBES[name].model_validate({"name": name, **sizes.get(name, {})})
    graph = Graph("snapshots", None, read("snapshots", events).stream, None, False)
    case = next(chosen.cases([graph]))
    yield timed("its graph", case.build)
    shard = Shard.build(case.build())
    built = build_model(TrialSpec(data="", model="tgn", params=narrow("tgn"), seed=0), shard)
    scorer = ProbeScorer(built, shard, EvalSet.build(shard, "test", NEGATIVES))
    yield timed("probing TGN", lambda: list(chosen.measure(scorer)))


def study(events: int) -> str:
    """Its trials grow, on data of a fixed size."""
    window = {"low": 0.001, "high": 1}
    config = {
        "datasets": [write_stream("sparse", 2000)],
        "models": [
            {"name": "edgebank", "params": {"window": window}},
            {"name": "jodie", "params": narrow("jodie")},
        ],
        "seeds": max(2, events // 2000),
        "search": {"sampler": "random", "trials": events // 40},
    }
    (path := Path(f"study-{events}.yaml")).write_text(json.dumps(config))
    return str(path)


def api(events: int) -> Timings:
    config, out = study(events), f"api-{events}"
    file = write_stream("sparse", events * _LARGE_DATA)["path"]
    yield timed("inspect", partial(tgsweep.inspect, file))
    yield timed("plan", partial(tgsweep.plan, config, data=file))
    yield timed("launch", partial(tgsweep.launch, config, out=out, address="local"))
    for function in (tgsweep.resume, tgsweep.status, tgsweep.report, tgsweep.predict):
        yield timed(function.__name__, partial(function, out))
    yield timed("reduction", lambda: reduce(tgsweep.status(out)))
    yield timed("check", partial(tgsweep.check, "tgn"))


def commands(events: int) -> Timings:
    config, out = study(events), f"command-{events}"
    file = write_stream("sparse", events * _LARGE_DATA)["path"]
    for what, arguments in {
        "--help": [],
        "inspect": [file],
        "launch --dry-run": [config, "--data", file],
        "launch": [config, "--out", out, "--address", "local"],
        **{each: [out] for each in ("resume", "status", "report", "predict")},
        "check": ["tgn"],
    }.items():
        line = [sys.executable, "-m", "tgsweep", *what.split(), *arguments]
        seconds = timed(what, partial(subprocess.run, line, check=True, capture_output=True))[1]
        yield what, seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9


def features() -> Iterator[tuple[str, Callable[[int], Timings]]]:
    yield "command", commands
    yield "api", api
    for kind in (*STREAMS, "recurrence", "homophily", "periodicity"):
        yield f"data {kind}", partial(data, kind)
    for name in PROBES:
        yield f"probe {name}", partial(probe, name)
    for name, entry in MODELS.items():
        kinds = ("homophily",) if str(entry.model).startswith("tkg.") else STREAMS
        yield from (
            (f"{name} {kind}", partial(model, name, kind)) for kind in kinds if name != ORACLE
        )


def collect(feature: Callable[[int], Timings], events: int) -> list[tuple[str, float, float]]:
    torch.set_num_threads(1)
    keep_freed_memory()
    return list(feature(events))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=4000, help="at the smaller size")
    parser.add_argument("--only", nargs="+", default=[""], help="as in `data`, `tgn` or `sparse`")
    options = parser.parse_args()
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([name for name in sys.modules if name.startswith("tgsweep.")])
    print(f"{'':46}{'seconds':>16}{'peak GB':>14}{'growth':>8}")
    with tempfile.TemporaryDirectory() as scratch:
        for title, feature in features():
            if not any(each in ("", *title.split()) for each in options.only):
                continue
            sizes = []
            for events in (options.events, 10 * options.events):
                with ProcessPoolExecutor(1, context, os.chdir, (scratch,)) as process:
                    sizes.append(process.submit(collect, feature, events).result())
            for (what, small, low), (_, large, high) in zip(*sizes, strict=True):
                flag = " !" * (large > max(_SLOW_GROWTH * small, _TOO_BRIEF))
                print(
                    f"{f'{title}: {what}':46}{small:8.3f}{large:8.3f}{low:7.2f}{high:7.2f}"
                    f"{large / small:7.1f}x{flag}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
