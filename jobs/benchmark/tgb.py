"""Times a generated folder in TGB's form, from its files to EdgeBank's test MRR, on one thread.

The folder has the layout of tgbl-coin, and is written once, in a process of its own.
"""

import argparse
import multiprocessing
import pickle
from pathlib import Path
from time import process_time

import numpy as np
import pyarrow as pa
import pyarrow.csv
import torch

from tgsweep.data.loading import load
from tgsweep.data.shards import EvalSet, Shard
from tgsweep.data.sources import FileSource
from tgsweep.evaluation.metrics import measure
from tgsweep.evaluation.replay import Replay
from tgsweep.evaluation.steps import eager_pass, run_to_end
from tgsweep.training.loop import trainer_for
from tgsweep.trial.device import keep_freed_memory
from tgsweep.trial.run import build_model
from tgsweep.trial.spec import TrialSpec
from tgsweep.trial.usage import peak_resident_mb


def write(folder: Path, events: int, nodes: int, negatives: int) -> None:
    """There are hubs, and each source has a few partners that it mostly returns to."""
    random = np.random.default_rng(0)
    src = (nodes * random.random(events) ** 2).astype(np.int64)
    partner = (src * 7919 + random.geometric(0.1, events) * 104_729) % nodes
    dst = (nodes * (partner / nodes) ** 2).astype(np.int64)
    time = 1_600_000_000 + np.arange(events) // 2
    folder.mkdir(parents=True)
    table = pa.table(
        {"time": time, "src": src, "dst": dst, "weight": random.integers(99, size=events)}
    )
    pyarrow.csv.write_csv(table, folder / "tgbl-coin_edgelist_v2.csv")
    del table

    ends = np.stack([src, dst], 1).reshape(-1)  # TGB numbers nodes as they first occur
    first = np.full(nodes, len(ends))
    first[ends[::-1]] = np.arange(len(ends))[::-1]
    number, seen = first.argsort().argsort(), int((first < len(ends)).sum())
    starts = [*time.searchsorted(np.quantile(time, [0.7, 0.85]), "right"), events]
    for split, rows in zip(("val", "test"), map(slice, starts, starts[1:]), strict=False):
        keys = zip(number[src[rows]], number[dst[rows]], time[rows], strict=True)
        drawn = random.integers(seen, size=(len(time[rows]), negatives))
        with (folder / f"tgbl-coin_{split}_ns_v2.pkl").open("wb") as file:
            pickle.dump(dict(zip(keys, drawn, strict=True)), file, protocol=4)


def tgn_step(path: Path) -> float:
    """CPU seconds for one of the last training steps, with a message waiting for every node."""
    keep_freed_memory()
    shard = Shard.build(load(FileSource.model_validate({"path": path, "split": "events"})))
    model = build_model(TrialSpec(data="", model="tgn", params={}, seed=0), shard)
    model.get_buffer("memory.pending")[:-1] = True
    trainer, seconds = trainer_for(model, shard, 0, eager_pass), []
    for step in trainer.steps[-21:-1]:
        started = process_time()
        run_to_end(trainer.timing_step(step)())
        seconds.append(process_time() - started)
    return float(np.median(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="written if it does not exist")
    parser.add_argument("--events", type=int, default=40_000_000)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--negatives", type=int, default=20)
    parser.add_argument("--tgn", type=Path, help="time TGN's step instead, beside this file's")
    options = parser.parse_args()
    if not options.folder.exists():
        sizes = (options.folder, options.events, options.nodes, options.negatives)
        writer = multiprocessing.get_context("spawn").Process(target=write, args=sizes)
        writer.start()
        writer.join()
    torch.set_num_threads(1)
    if options.tgn:
        for path in (options.tgn, options.folder):
            print(f"{path.name}: {1000 * tgn_step(path):.1f} ms a step", flush=True)
        return

    def report(stage: str) -> None:
        print(
            f"{stage}: {process_time():.0f} s and {peak_resident_mb():,.0f} MB so far", flush=True
        )

    dataset = load(FileSource(name="coin", path=options.folder))
    report("loaded")
    shard, given, official = Shard.build(dataset), dataset.given_negatives, dataset.official
    assert official
    del dataset
    report("indexed")
    eval_set = EvalSet.build(shard, "test", official, given)
    report("negatives")
    keep_freed_memory()
    model = build_model(TrialSpec(data="", model="edgebank", params={}, seed=None), shard)
    predictions = run_to_end(Replay(model, shard, eval_set).run())["time-aware"]
    report(f"MRR {measure(predictions, 'mrr', 'mean'):.6f} over {len(predictions):,} queries")


if __name__ == "__main__":
    main()
