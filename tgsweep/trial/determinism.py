"""Whether a model's steps can afford the kernels whose results repeat.

By default a GPU adds in whatever order its threads finish. What the alternative costs depends on
the model, the data and the GPU, so it is timed.
"""

from time import perf_counter

import torch

from tgsweep.data.shards import Shard
from tgsweep.evaluation.steps import MakePass, revealed_span, run_to_end
from tgsweep.models.configs import TrainedConfig
from tgsweep.training.capture import WARM_UP_STEPS
from tgsweep.training.loop import trainer_for
from tgsweep.trial.run import build_model
from tgsweep.trial.spec import TrialSpec

MOST_SLOWDOWN = 1.1
_TIMED_STEPS = 5


def set_deterministic(on: bool) -> None:
    """Unlike `torch.use_deterministic_algorithms`, this does not import the compiler."""
    torch.set_deterministic_debug_mode("error" if on else "default")


def is_affordable(spec: TrialSpec, shard: Shard, make_pass: MakePass) -> bool:
    """Times a training step both ways, on a model that is then thrown away."""
    model, seen = build_model(spec, shard), shard.without_held_out()
    if not isinstance(model.config, TrainedConfig):
        return True
    model.fit(revealed_span(seen.index, seen.spans["train"]))
    trainer = trainer_for(model, seen, 0, make_pass)

    def seconds(deterministic: bool) -> float:
        set_deterministic(deterministic)
        step, times = trainer.timing_step(trainer.steps[len(trainer.steps) // 2]), []
        for _ in range(WARM_UP_STEPS + 1 + _TIMED_STEPS):
            torch.cuda.synchronize()  # so that it has the GPU to itself
            started = perf_counter()
            run_to_end(step())
            torch.cuda.synchronize()
            times.append(perf_counter() - started)
        return min(times[-_TIMED_STEPS:])

    return seconds(True) <= MOST_SLOWDOWN * seconds(False)
