"""Times a model from its data to its test MRR against all nodes, in CPU seconds on one thread.

Run once per size, since the peak memory is the whole process's, PyTorch and loading included. A
model with weights is not trained, so its MRR means nothing.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from time import process_time

import numpy as np
import torch

from tgsweep.data.dataset import Dataset
from tgsweep.data.loading import load
from tgsweep.data.negatives.pools import Facts
from tgsweep.data.sampling_config import Negatives
from tgsweep.data.shards import EvalSet, Shard
from tgsweep.data.sources import Conversations, FileSource
from tgsweep.evaluation.metrics import measure
from tgsweep.evaluation.replay import Replay
from tgsweep.evaluation.steps import revealed_span, run_to_end
from tgsweep.graph.events import Events, Span
from tgsweep.trial.device import keep_freed_memory
from tgsweep.trial.run import build_model
from tgsweep.trial.spec import TrialSpec
from tgsweep.trial.usage import peak_resident_mb


def read(options: argparse.Namespace) -> Dataset:
    if options.data:
        return load(FileSource.model_validate(options.data))
    sizes = {"nodes": options.nodes, "events": options.events}
    dataset = load(Conversations.model_validate({"generator": "conversations", **sizes}))
    if not options.hub:
        return dataset
    events = dataset.events
    src = np.where(np.arange(len(events)) % 4, events.src, 0)
    stream = replace(dataset.stream, events=Events.from_rows(src, events.dst, events.time))
    return replace(dataset, stream=stream)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="an event file; by default a generated stream")
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--hub", action="store_true", help="one node sends a quarter of the events")
    parser.add_argument("--model", default="edgebank")
    parser.add_argument("--queries", type=int, help="only the first so many")
    options = parser.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()

    marks = [process_time()]
    dataset = read(options)
    marks.append(process_time())
    shard = Shard.build(dataset)
    eval_set = EvalSet.build(shard, "test", Negatives(sampler="all"))
    if options.queries:
        start, stop = shard.spans["test"]
        first = Span(start, min(start + options.queries, stop))
        eval_set = replace(eval_set, facts=Facts.of(shard.index, first))
    marks.append(process_time())
    model = build_model(TrialSpec(data="", model=options.model, params={}, seed=None), shard)
    model.fit(revealed_span(shard.index, shard.spans["train"]))
    mrr = measure(run_to_end(Replay(model, shard, eval_set).run())["time-aware"], "mrr")
    marks.append(process_time())

    loading, indexing, ranking = np.diff(marks)
    print(
        f"{len(eval_set.facts):,} queries against {shard.index.graph.nodes:,} nodes: MRR {mrr:.6f}"
    )
    print(f"load {loading:.2f} s, index {indexing:.2f} s, rank {ranking:.2f} s")
    print(f"peak memory {peak_resident_mb() or float('nan'):,.0f} MB")


if __name__ == "__main__":
    main()
