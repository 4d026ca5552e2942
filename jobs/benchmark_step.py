"""Times a training step of TGN and GraphMixer beside DyGLib's, at their default sizes.

The two take turns over the same batches, each in a process of its own, and the median turn counts.
"""

import argparse
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
import torch

from jobs import dyglib_peer
from tgsweep.data.dataset import Dataset
from tgsweep.data.loading import load
from tgsweep.data.shards import Shard
from tgsweep.data.sources import Conversations, FileSource
from tgsweep.evaluation.steps import WAIT, Work
from tgsweep.graph.tensors import to_arrays, to_device
from tgsweep.models.configs import GraphMixerConfig, TGNConfig
from tgsweep.training.loop import Trainer
from tgsweep.trial.device import SharedDevice
from tgsweep.trial.run import build_model, pass_for
from tgsweep.trial.spec import TrialSpec

CONFIGS: dict[str, TGNConfig | GraphMixerConfig] = {
    "tgn": TGNConfig(),
    "graphmixer": GraphMixerConfig(),
}
FIRST_TIMED = 100  # earlier batches have short histories and little memory
WARM_UP = 8  # steps for a model without memory, enough to capture its graph

Advance = Callable[[int], object]  # runs that many steps of every trial
_advance: Advance


def read(options: argparse.Namespace) -> Dataset:
    dataset = load(
        FileSource.model_validate(options.data)
        if options.data
        else Conversations.model_validate(
            {"generator": "conversations", "nodes": 2000, "events": 60_000}
        )
    )
    features = np.random.default_rng(0).normal(size=(len(dataset.events), options.edge_features))
    events = replace(dataset.events, features=features.astype(np.float32))
    return replace(dataset, stream=replace(dataset.stream, events=events))


def ours(options: argparse.Namespace, name: str, first: int) -> Advance:
    device = SharedDevice(options.device, options.threads)
    shard = to_device(to_arrays(Shard.build(read(options))), options.device)

    def epoch(seed: int) -> Work[float]:
        model = build_model(TrialSpec(data="", model=name, params={}, seed=seed), shard)
        trainer = Trainer(
            model,
            CONFIGS[name],
            shard,
            seed,
            lambda step, steps, on: pass_for(on)(step, steps[first:], on),
        )
        return (yield from trainer.epoch())

    def part(work: Work[float], steps: int) -> Work[None]:
        yield from islice(work, steps)
        yield WAIT

    trials = [epoch(seed) for seed in range(options.trials)]
    return lambda steps: [
        done.result() for done in [device.submit(part(work, steps)) for work in trials]
    ]


def peer(options: argparse.Namespace, name: str, first: int) -> Advance:
    torch.set_num_threads(options.threads)
    steps: Iterator[None] = dyglib_peer.training_steps(
        options.dyglib, CONFIGS[name], read(options), options.device, first
    )
    return lambda count: list(islice(steps, count))


def start(
    side: Callable[[argparse.Namespace, str, int], Advance], options: argparse.Namespace, name: str
) -> None:
    global _advance
    first = 0 if name == "tgn" else FIRST_TIMED - WARM_UP
    _advance = side(options, name, first)
    turn(FIRST_TIMED - first)


def turn(steps: int) -> float:
    """Milliseconds a step."""
    started = perf_counter()
    _advance(steps)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (perf_counter() - started) / steps * 1000


def main() -> None:
    cuda = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dyglib", type=Path, help="a DyGLib checkout; without it, tgsweep alone")
    parser.add_argument("--data", type=Path, help="an event file; by default a generated stream")
    parser.add_argument(
        "--edge-features", type=int, default=0, help="random ones to add, up to 172"
    )
    parser.add_argument(
        "--device", type=torch.device, default=torch.device("cuda" if cuda else "cpu")
    )
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--trials", type=int, help="sharing the device: 8 on a GPU, else 1")
    parser.add_argument("--steps", type=int, default=8, help="in a turn")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--models", nargs="+", choices=CONFIGS, default=list(CONFIGS))
    options = parser.parse_args()
    options.trials = options.trials or (8 if options.device.type == "cuda" else 1)
    needed = FIRST_TIMED + options.steps * options.turns
    if read(options).span("train").size < 200 * needed * 1.05:  # a batch ends with a timestamp
        parser.error(f"the training split needs at least {needed} batches of 200 events")

    print(f"torch {torch.__version__} on {options.device}")
    print(f"threads: {options.threads}, trials at once: {options.trials}")
    for name in options.models:
        sides = [ours, peer] if options.dyglib else [ours]
        processes = [ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for _ in sides]
        for side, process in zip(sides, processes, strict=True):
            process.submit(start, side, options, name).result()
        turns = [
            [process.submit(turn, options.steps).result() for process in processes]
            for _ in range(options.turns)
        ]
        own, *other = map(median, zip(*turns, strict=True))
        own /= options.trials
        beside = f", DyGLib {other[0]:.2f} ms, {other[0] / own:.1f}x" if other else ""
        print(f"{name}: tgsweep {own:.2f} ms a step{beside}", flush=True)
        for process in processes:
            process.shutdown()


if __name__ == "__main__":
    main()
