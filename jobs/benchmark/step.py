"""Times a training step of the stream models beside DyGLib's and TGM's, at the default sizes.

The sides take turns over the same batches, each in a process of its own. The median turn counts.
"""

import argparse
import multiprocessing
import os
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import geometric_mean, median
from time import perf_counter

import numpy as np
import torch

from jobs.peers import dyglib, tgm
from tgsweep.data.dataset import Dataset
from tgsweep.data.loading import load
from tgsweep.data.shards import Shard
from tgsweep.data.sources import Conversations, FileSource
from tgsweep.evaluation.steps import WAIT, Stepper, eager_pass
from tgsweep.graph.tensors import to_arrays, to_device
from tgsweep.models.catalog import MODELS
from tgsweep.models.configs import StreamConfig
from tgsweep.training.capture import CapturedPasses
from tgsweep.training.pairwise import PairwiseTrainer
from tgsweep.trial.device import SharedDevice
from tgsweep.trial.gpu import start_gpu
from tgsweep.trial.run import build_model
from tgsweep.trial.spec import TrialSpec

PEERS = {"dyglib": dyglib, "tgm": tgm}
WITH_MEMORY = ("jodie", "dyrep", "tgn")
FIRST_TIMED_EVENT = 20_000  # earlier ones have short histories and little memory
EVENTS = 200  # figures are per this many events
CAWN_CPU_BATCH = 10  # DyGLib needs over 24 GB for 200

Advance = Callable[[int], object]  # runs that many more steps of every trial
_advance: Advance


def read(options: argparse.Namespace) -> Dataset:
    generated = {"generator": "conversations", "nodes": 2000, "events": 60_000}
    dataset = load(
        FileSource.model_validate(options.data)
        if options.data
        else Conversations.model_validate(generated)
    )
    features = np.random.default_rng(0).normal(size=(len(dataset.events), options.edge_features))
    events = replace(dataset.events, features=features.astype(np.float32))
    return replace(dataset, stream=replace(dataset.stream, events=events))


def config_of(name: str, options: argparse.Namespace) -> StreamConfig:
    small = name == "cawn" and options.device.type == "cpu"
    config = MODELS[name].config.model_validate({"batch_size": CAWN_CPU_BATCH if small else EVENTS})
    assert isinstance(config, StreamConfig)
    return config


def ours(options: argparse.Namespace, name: str, first: int) -> Advance:
    if on_gpu := options.device.type == "cuda":
        start_gpu()
    make_pass = CapturedPasses() if on_gpu else eager_pass
    device, config = SharedDevice(options.device, options.threads), config_of(name, options)
    shard = to_device(to_arrays(Shard.build(read(options))), options.device)

    def epoch(seed: int) -> Stepper[float]:
        spec = TrialSpec(data="", model=name, params=config.model_dump(), seed=seed)
        trainer = PairwiseTrainer(
            build_model(spec, shard),
            config,
            shard,
            seed,
            lambda steps, on: make_pass(steps[first:], on),
        )
        return (yield from trainer.epoch())

    def part(work: Stepper[float], steps: int) -> Stepper[None]:
        yield from islice(work, steps)
        yield WAIT

    def advance(steps: int) -> None:
        for running in [device.submit(part(work, steps)) for work in trials]:
            running.result()

    trials = [epoch(seed) for seed in range(options.trials)]
    return advance


def start(side: str, options: argparse.Namespace, name: str) -> float:
    """Brings a side to the first timed batch, and returns the seconds of its last step."""
    global _advance
    config = config_of(name, options)
    timed = FIRST_TIMED_EVENT // config.batch_size
    warm_up = 8 if options.device.type == "cuda" else 2  # enough to capture a graph
    first = 0 if name in WITH_MEMORY else timed - warm_up
    if side == "tgsweep":
        _advance = ours(options, name, first)
    else:
        warnings.simplefilter("ignore")
        torch.set_num_threads(options.threads)
        checkout = getattr(options, side)
        _advance = PEERS[side].trainer(checkout, name, config, read(options), options.device, first)
    turn(timed - first - 1)
    return turn(1)


def turn(steps: int) -> float:
    """Seconds a step."""
    started = perf_counter()
    _advance(steps)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (perf_counter() - started) / steps


def measure(name: str, options: argparse.Namespace) -> dict[str, float]:
    """Milliseconds per trial and 200 events, by side."""
    sides = ["tgsweep"]
    sides += [
        side for side, peer in PEERS.items() if getattr(options, side) and name in peer.MODELS
    ]
    context = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        processes = {side: stack.enter_context(ProcessPoolExecutor(1, context)) for side in sides}
        starts = [processes[side].submit(start, side, options, name) for side in sides]
        slowest = max(each.result() for each in starts)
        steps = max(1, min(options.steps, round(options.seconds / slowest)))
        turns = [
            {side: processes[side].submit(turn, steps).result() for side in sides}
            for _ in range(options.turns)
        ]
    scale = 1000 * EVENTS / config_of(name, options).batch_size
    times = {side: scale * median(each[side] for each in turns) for side in sides}
    return times | {"tgsweep": times["tgsweep"] / options.trials}


def main() -> None:
    default = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dyglib", type=Path, help="a DyGLib checkout")
    parser.add_argument("--tgm", type=Path, help="a TGM checkout; it needs torch-geometric")
    parser.add_argument("--data", type=Path, help="an event file; by default a generated stream")
    parser.add_argument("--edge-features", type=int, default=0, help="random ones, up to 172")
    parser.add_argument("--models", nargs="+", choices=dyglib.MODELS, default=list(dyglib.MODELS))
    parser.add_argument("--device", type=torch.device, default=default)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--trials", type=int, help="sharing the device: 8 on a GPU, else 1")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--steps", type=int, default=16, help="in a turn, at most")
    parser.add_argument("--seconds", type=float, default=5, help="that a turn should take")
    options = parser.parse_args()
    os.environ["TQDM_DISABLE"] = "1"  # TGM's progress bars
    options.trials = options.trials or (8 if options.device.type == "cuda" else 1)
    needed = round((FIRST_TIMED_EVENT + EVENTS * options.steps * options.turns) * 1.05)
    if read(options).span("train").size < needed:
        parser.error(f"the training split needs at least {needed:,} events")

    print(f"torch {torch.__version__} on {options.device}; ms per {EVENTS} events")
    print(f"threads: {options.threads}, trials at once: {options.trials}")
    ratios = []
    for name in options.models:
        times = measure(name, options)
        line = ", ".join(f"{side} {time:,.2f}" for side, time in times.items())
        own = times.pop("tgsweep")
        if times:
            ratios.append(min(times.values()) / own)
            line += f"; {ratios[-1]:.1f}x the fastest peer"
        print(f"{name}: {line}", flush=True)
    if ratios:
        print(f"geometric mean: {geometric_mean(ratios):.1f}x")


if __name__ == "__main__":
    main()
