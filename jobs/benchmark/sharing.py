"""Measures how many copies of a dataset the workers of one node hold, by their PSS. Linux only."""

import argparse
import json
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from tgsweep.data.dataset import Dataset, Stream
from tgsweep.graph.events import Events
from tgsweep.store.folder import SweepFolder
from tgsweep.sweep.launchers.cluster import Cluster
from tgsweep.trial.spec import Job, TrialSpec

FEATURES = 1000


def dataset_of(gigabytes: float) -> Dataset:
    size, random = int(gigabytes * 1e9 / (4 * FEATURES)), np.random.default_rng(0)
    src, dst = random.integers(1000, size=(2, size))
    events = Events.from_rows(src, dst, np.arange(size))
    events = replace(
        events, features=random.integers(2, size=(size, FEATURES), dtype=np.int8).astype(np.float32)
    )
    return Dataset(
        Stream(events, np.arange(1000).astype(str).astype(object)), size * 7 // 10, size * 17 // 20
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--gigabytes", type=float, default=1)
    options = parser.parse_args()
    os.environ["RAY_OVERRIDE_RESOURCES"] = json.dumps({"CPU": options.workers})
    with tempfile.TemporaryDirectory() as name, Cluster.find("local").connected():
        import ray

        from tgsweep.sweep.workers.proxy import WorkerActor
        from tgsweep.sweep.workers.shards import Shards

        folder = SweepFolder(Path(name))
        shards = Shards(folder.path)
        workers = [
            WorkerActor.options(num_cpus=1).remote("Worker", False, 1)
            for _ in range(options.workers)
        ]
        pids = ray.get([each.__ray_call__.remote(lambda _: os.getpid()) for each in workers])

        def resident_after_training(gigabytes: float) -> np.ndarray:
            """The workers' PSS and RSS in GB. An epoch of JODIE reads every training feature."""
            folder.save_dataset(data := dataset_of(gigabytes))
            params = {"epochs": 1, "width": 2, "time_width": 2, "batch_size": 1000}
            job = Job(TrialSpec(data=data.checksum, model="jodie", params=dict(params), seed=0))
            for outcome in ray.get(
                [each.call.remote("run", job, shards.inputs(job)) for each in workers]
            ):
                assert not outcome.error, outcome.error
            sizes = [psutil.Process(pid).memory_full_info() for pid in pids]
            return np.sum([(each.pss, each.rss) for each in sizes], 0) / 1e9

        before = resident_after_training(0.02)  # so that PyTorch and its buffers are left out
        pss, rss = resident_after_training(options.gigabytes) - before
    print(
        f"{options.workers} workers on {options.gigabytes:g} GB: PSS grew by {pss:.2f} GB in all. "
        f"RSS, which counts a shared page for each of them, grew by {rss:.2f} GB"
    )


if __name__ == "__main__":
    main()
