"""The peak memory of a CPU worker while a model trains and ranks all nodes, at its default size.

Each model has a process of its own. It takes the last training steps, which have the longest
histories, and then ranks ever more of the last test queries in one step, each for a given time.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import process_time

import torch

from tgsweep.data.loading import load
from tgsweep.data.sampling_config import Negatives
from tgsweep.data.shards import EvalSet, Shard
from tgsweep.data.sources import FileSource
from tgsweep.evaluation.replay import Replay
from tgsweep.evaluation.steps import Step, eager_pass, revealed_span, run_to_end
from tgsweep.graph.events import Span
from tgsweep.models.catalog import MODELS, ORACLE
from tgsweep.models.configs import TrainedConfig
from tgsweep.training.loop import trainer_for
from tgsweep.trial.device import keep_freed_memory
from tgsweep.trial.run import build_model
from tgsweep.trial.spec import TrialSpec
from tgsweep.trial.usage import peak_resident_mb


def measure(name: str, data: Path, seconds: float) -> str:
    torch.set_num_threads(1)
    keep_freed_memory()
    shard = Shard.build(load(FileSource.model_validate(data)))
    model = build_model(TrialSpec(data="", model=name, params={}, seed=0), shard)
    model.fit(revealed_span(shard.index, shard.spans["train"]))
    steps, started = 0, process_time()
    if isinstance(model.config, TrainedConfig):
        trainer = trainer_for(model, shard, 0, eager_pass)
        while process_time() - started < seconds and steps < len(trainer.steps):
            steps += 1
            run_to_end(trainer.timing_step(trainer.steps[-steps])())
    trained = f"{peak_resident_mb():,.0f} MB after {steps} steps"

    replay = Replay(model, shard, EvalSet.build(shard, "test", Negatives(sampler="all")))
    rows = max((step.score for step in reversed(replay.steps)), key=lambda span: span.size)
    size, started = 0, process_time()
    while process_time() - started < seconds and size < rows.size:
        size = min(rows.size, 4 * size or 1)
        run_to_end(replay.timing_step(Step(Span(rows.stop - size, rows.stop), Span(0, 0)))())
    return f"{trained}, and {peak_resident_mb():,.0f} MB after {size} of {rows.size} queries"


def main() -> None:
    names = [name for name in MODELS if name != ORACLE]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="an event file, such as UCI")
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument("--seconds", type=float, default=20, help="of training, and of ranking")
    options = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    for name in options.models:
        with ProcessPoolExecutor(1, context) as process:
            result = process.submit(measure, name, options.data, options.seconds)
            print(f"{name}: {result.exception() or result.result()}", flush=True)


if __name__ == "__main__":
    main()
