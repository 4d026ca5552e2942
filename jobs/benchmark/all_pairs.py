"""Times a probe's scoring of all pairs of a block model, with models at their default sizes."""

import argparse
from time import process_time

import torch

from tgsweep.data.shards import Shard
from tgsweep.evaluation.replay import observe_split
from tgsweep.evaluation.steps import run_to_end
from tgsweep.probes.homophily import Homophily
from tgsweep.probes.scorer import ProbeScorer
from tgsweep.trial.device import keep_freed_memory
from tgsweep.trial.run import build_model
from tgsweep.trial.spec import TrialSpec


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["tgn", "graphmixer"])
    parser.add_argument("--nodes", type=int, default=1000)
    options = parser.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()
    chances = {"likely": 5 / options.nodes, "unlikely": 1 / options.nodes}
    probe = Homophily.model_validate(
        {"name": "homophily", "nodes": options.nodes, "steps": 10, **chances}
    )
    shard = Shard.build(next(probe.cases([])).build())
    for name in options.models:
        model = build_model(TrialSpec(data="", model=name, params={}, seed=0), shard)
        run_to_end(observe_split(model, shard, shard.spans["train"]))
        started = process_time()
        list(probe.measure(ProbeScorer(model, shard)))
        seconds = process_time() - started
        print(f"{name}: {options.nodes**2:,} pairs and their statistics in {seconds:.2f} s")


if __name__ == "__main__":
    main()
