"""Times the knowledge-graph forecasters beside their references, on one CPU thread.

The sides take turns, each in a process of its own, and the median turn counts. A slow side runs a
sample of an epoch or of the validation split, and its time is scaled up to the whole.
"""

import argparse
import multiprocessing
import warnings
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from statistics import median
from time import process_time
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter

from jobs.peers.splits import Splits
from tgsweep.data.catalog import Source
from tgsweep.data.dataset import SPLITS, Dataset
from tgsweep.data.loading import load
from tgsweep.data.negatives.pools import Facts
from tgsweep.data.sampling_config import Negatives
from tgsweep.data.shards import EvalSet, Shard
from tgsweep.evaluation.metrics import measure
from tgsweep.evaluation.protocol import Validation
from tgsweep.evaluation.replay import Replay
from tgsweep.evaluation.steps import revealed_span, run_to_end
from tgsweep.graph.events import Span
from tgsweep.models.catalog import MODELS
from tgsweep.models.configs import OwnLossConfig
from tgsweep.models.tkg.tlogic.model import TLogic
from tgsweep.training.own_loss import OwnLossTrainer
from tgsweep.trial.device import keep_freed_memory
from tgsweep.trial.run import build_model, run_job
from tgsweep.trial.spec import Job, TrialSpec

ALL = Negatives(sampler="all")
# What each reference does, or its adapter leaves out. All else is at our defaults.
SETTINGS: dict[str, dict[str, Any]] = {
    "recurrency": {"select": False},
    "tlogic": {},
    "regcn": {},
    "timetraveler": {"inductive_mean": False, "strictly_earlier": False},
    "dimnet": {"second_pass": "batch", "history": 5, "layers": 1, "heads": 4},
    "cogntke": {},
}
PEERS = {name: name for name in SETTINGS if name != "cogntke"} | {"timetraveler": "titer"}
_side: Any


def read(options: argparse.Namespace) -> Dataset:
    source = {"generator": options.generator, "regime": "break"}
    return load(TypeAdapter(Source).validate_python(options.data or source))


def splits_of(data: Dataset) -> Splits:
    events, graph = data.events, data.stream.graph
    facts = np.stack([events.src, events.rel, events.dst, events.time], 1)
    facts[:, 3] = np.unique(events.time, return_inverse=True)[1]
    parts = (facts[data.span(split).rows] for split in SPLITS)
    forward = graph.relations // 2
    return Splits(graph.nodes, forward, *(part[part[:, 1] < forward] for part in parts))


class Ours:
    """With the methods of a reference's adapter."""

    def __init__(self, name: str, data: Dataset) -> None:
        keep_freed_memory()
        self._data, self._times = data, np.unique(data.events.time)
        self._spec = TrialSpec(data="", model=name, params=SETTINGS[name], seed=0)
        self._begin()
        self._eval_set = EvalSet.build(self._shard, "val", ALL)
        if isinstance(config := self.model.config, OwnLossConfig):
            self._trainer = OwnLossTrainer(self.model, config, self._shard, 0)

    def _begin(self) -> None:
        """On a fresh index, so that no rule or grounding is left from an earlier turn."""
        self._shard = Shard.build(self._data)
        self.model = build_model(self._spec, self._shard)
        self.model.fit(revealed_span(self._shard.index, self._shard.spans["train"]))

    def train(self, units: Sequence[int]) -> None:
        config, time = self.model.config, self._data.events.time
        if not isinstance(config, OwnLossConfig):
            return self._begin()
        self.model.train()
        for unit in units:
            events = torch.arange(*time.searchsorted(self._times[unit : unit + 2]))
            if config.batching == "shuffled events":
                events = torch.randperm(self._shard.spans["train"].stop)
            self._trainer.step(events[: config.queries_per_step])
        return None

    def evaluate(self, steps: Sequence[int]) -> float | None:
        stop = int(self._data.events.time.searchsorted(self._times[steps[-1]], "right"))
        facts = Facts.of(self._shard.index, Span(self._shard.spans["val"].start, stop))
        replay = Replay(self.model, self._shard, replace(self._eval_set, facts=facts))
        return measure(run_to_end(replay.run())["time-aware"], "mrr")

    def steps_per_epoch(self) -> int:
        return len(self._trainer.steps)

    def rules(self) -> list[tuple[int, tuple[int, ...], tuple[int, ...], float]]:
        assert isinstance(self.model, TLogic)
        return [
            (
                head,
                tuple(r for r in body if r >= 0),
                tuple(p for p in pattern if p >= 0),
                confidence,
            )
            for head, body, pattern, confidence in zip(
                *(each.tolist() for each in self.model.rules), strict=True
            )
        ]


def start(name: str, checkout: Path | None, options: argparse.Namespace) -> None:
    global _side
    torch.set_num_threads(1)
    if checkout is None:
        _side = Ours(name, read(options))
        return
    warnings.simplefilter("ignore")
    params = MODELS[name].config.model_validate(SETTINGS[name]).model_dump()
    params["window"] = params.get("window") or 0
    _side = import_module(f"jobs.peers.{PEERS[name]}").Peer(
        checkout, splits_of(read(options)), params
    )


def call(method: str, *arguments: Any) -> tuple[float, Any]:
    """Processor seconds, and the result."""
    started = process_time()
    result = getattr(_side, method)(*arguments)
    return process_time() - started, result


def compare(name: str, options: argparse.Namespace) -> None:
    splits, neural = splits_of(read(options)), name not in ("recurrency", "tlogic")
    checkouts = {"tgsweep": None} | (
        {"reference": path} if (path := getattr(options, name, None)) else {}
    )
    validation, queries = np.unique(splits.valid[:, 3], return_counts=True)
    sample = validation[: options.validation_steps].tolist()
    seconds: dict[tuple[str, str], list[float]] = {}
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        processes = {
            side: stack.enter_context(ProcessPoolExecutor(1, context)) for side in checkouts
        }

        def on(side: str, method: str, *arguments: Any) -> tuple[float, Any]:
            return processes[side].submit(call, method, *arguments).result()

        for side, checkout in checkouts.items():
            processes[side].submit(start, name, checkout, options).result()
            if neural:
                on(side, "train", [validation[0] // 2])  # the first step allocates
            elif name == "tlogic" and checkout:
                on(side, "use_rules", on("tgsweep", "rules")[1])
        for turn in range(options.turns):
            # Spread over the training period, or for TLogic over the relations.
            whole, count = int(validation[0]) - 6, options.units
            if not neural:
                whole, count = 2 * splits.relations, 4 * options.units
            places = np.arange(count) * options.turns + turn + 0.5
            units = (places * whole / (count * options.turns)).astype(int) + 5 * neural
            for side, checkout in checkouts.items():
                if name != "recurrency":
                    scale = (
                        on("tgsweep", "steps_per_epoch")[1]
                        if neural
                        else whole
                        if checkout
                        else count
                    )
                    taken = on(side, "train", units.tolist())[0] * scale / count
                    seconds.setdefault((side, "training"), []).append(taken)
                steps = sample if neural or checkout else validation.tolist()
                taken, mrr = on(side, "evaluate", steps)
                seconds.setdefault((side, "validation"), []).append(
                    taken * queries.sum() / queries[: len(steps)].sum()
                )
        check = ""
        if len(checkouts) == 2 and not neural:
            check = f"; MRR on the sample {on('tgsweep', 'evaluate', sample)[1]:.4f} and {mrr:.4f}"
        if neural:
            check = f"; {on('tgsweep', 'steps_per_epoch')[1]} steps an epoch"
    _report(name, {key: median(each) for key, each in seconds.items()}, check)


def _report(name: str, seconds: dict[tuple[str, str], float], check: str) -> None:
    for side in {side for side, _ in seconds}:
        seconds[side, "both"] = seconds.get((side, "training"), 0) + seconds[side, "validation"]
    parts = []
    for phase in ("training", "validation", "both"):
        if ours := seconds.get(("tgsweep", phase)):
            theirs = seconds.get(("reference", phase))
            beside = f" against {theirs:,.2f} ({theirs / ours:.1f}x)" if theirs else ""
            parts.append(f"{phase} {ours:,.2f}{beside}")
    print(f"{name}: {', '.join(parts)}{check}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in PEERS:
        parser.add_argument(f"--{name}", type=Path, help="a checkout of its reference")
    parser.add_argument("--data", type=Path, help="a knowledge-graph folder")
    parser.add_argument("--generator", default="homophily", help="of the data, without --data")
    parser.add_argument("--models", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--units", type=int, default=2, help="training steps in a turn")
    parser.add_argument("--validation-steps", type=int, default=2, help="timestamps in a turn")
    options = parser.parse_args()
    torch.set_num_threads(1)

    started, data = process_time(), read(options)
    print(
        f"torch {torch.__version__}; seconds. Loading or generating: {process_time() - started:.2f}"
    )
    if "recurrency" in options.models:
        started, shard = process_time(), Shard.build(data)
        ranking = Validation(metric="mrr", negatives=ALL)
        job = Job(TrialSpec(data="", model="recurrency", params={}, seed=None, validation=ranking))
        run_to_end(run_job(job, shard, {key: EvalSet.build(shard, *key) for key in job.eval_sets}))
        print(f"recurrency with its selection: {process_time() - started:.2f}")
    for name in options.models:
        compare(name, options)


if __name__ == "__main__":
    main()
