"""Times the stream models against all nodes, beside DyGLib, at the default sizes and on one thread.

Ours ranks ever more consecutive test queries. DyGLib scores a query's candidates in batches, of
which a few are timed. TGM is left out: it embeds a node once for a whole batch of queries, whatever
their times, which is another function.
"""

import argparse
from pathlib import Path
from statistics import geometric_mean
from time import process_time

import numpy as np
import torch

from jobs.peers import dyglib
from tgsweep.data.dataset import Dataset
from tgsweep.data.loading import load
from tgsweep.data.sampling_config import Negatives
from tgsweep.data.shards import EvalSet, Shard
from tgsweep.data.sources import FileSource
from tgsweep.evaluation.replay import Replay, observe_split
from tgsweep.evaluation.steps import Step, revealed_span, run_to_end
from tgsweep.graph.events import Span
from tgsweep.models.catalog import MODELS
from tgsweep.models.configs import StreamConfig
from tgsweep.trial.device import keep_freed_memory
from tgsweep.trial.run import build_model
from tgsweep.trial.spec import TrialSpec

CANDIDATES = {"jodie": 2000, "dyrep": 2000, "tgn": 2000, "cawn": 10}  # in its batch; else 200


def ours(name: str, shard: Shard, seconds: float) -> float:
    """Seconds a query."""
    model = build_model(TrialSpec(data="", model=name, params={}, seed=0), shard)
    model.fit(revealed_span(shard.index, shard.spans["train"]))
    run_to_end(observe_split(model, shard, shard.spans["val"]))
    replay = Replay(model, shard, EvalSet.build(shard, "test", Negatives(sampler="all")))
    rows, size, spent = replay.steps[0].score, 0, 0.0
    while spent < seconds and size < rows.size:
        size, started = min(rows.size, 4 * size or 1), process_time()
        run_to_end(replay.timing_step(Step(Span(rows.start, rows.start + size), Span(0, 0)))())
        spent = process_time() - started
    return spent / size


def theirs(name: str, dataset: Dataset, checkout: Path, seconds: float) -> float:
    config, graph = MODELS[name].config(), dataset.stream.graph
    assert isinstance(config, StreamConfig)
    score = dyglib.ranker(checkout, name, config, dataset, torch.device("cpu"))
    size, random = min(CANDIDATES.get(name, 200), graph.destinations), np.random.default_rng(0)
    batches, started = 0, process_time()
    while process_time() - started < seconds:
        nodes = graph.first_destination + random.choice(graph.destinations, size, replace=False)
        score(dataset.span("test").start + batches, nodes)
        batches += 1
    return (process_time() - started) / (batches * size) * graph.destinations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dyglib", type=Path, required=True, help="a DyGLib checkout")
    parser.add_argument("--data", type=Path, required=True, help="an event file, such as UCI")
    parser.add_argument("--models", nargs="+", choices=dyglib.MODELS, default=list(dyglib.MODELS))
    parser.add_argument("--seconds", type=float, default=2, help="to time each side, at least")
    options = parser.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()
    dataset, ratios = load(FileSource.model_validate(options.data)), []
    for name in options.models:
        own = ours(name, Shard.build(dataset), options.seconds)
        other = theirs(name, dataset, options.dyglib, options.seconds)
        ratios.append(other / own)
        times = f"tgsweep {1000 * own:,.1f}, DyGLib {1000 * other:,.1f} ms a query"
        print(f"{name}: {times}; {ratios[-1]:.1f}x", flush=True)
    print(f"geometric mean: {geometric_mean(ratios):.1f}x")


if __name__ == "__main__":
    main()
