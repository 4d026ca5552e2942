"""The training loop: epochs, validation, early stopping, and pausing between epochs."""

import copy
import math
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tgsweep.data.shards import EvalSet, Shard
from tgsweep.evaluation.metrics import measure, per_query
from tgsweep.evaluation.progress import ReplayProgress
from tgsweep.evaluation.protocol import Validation
from tgsweep.evaluation.replay import Replay, observe_split
from tgsweep.evaluation.steps import MakePass, Stepper, eager_pass, revealed_span, run_to_end
from tgsweep.models.base import Model
from tgsweep.models.configs import OwnLossConfig, PairwiseConfig, TrainedConfig
from tgsweep.training.own_loss import OwnLossTrainer
from tgsweep.training.pairwise import PairwiseTrainer
from tgsweep.training.stopping import improves, is_over
from tgsweep.training.summary import Epoch, Training
from tgsweep.training.trainer import Trainer

State = dict[str, Any]


def trainer_for(model: Model, shard: Shard, seed: int, make_pass: MakePass) -> Trainer:
    if isinstance(model.config, PairwiseConfig):
        return PairwiseTrainer(model, model.config, shard, seed, make_pass)
    assert isinstance(model.config, OwnLossConfig)
    return OwnLossTrainer(model, model.config, shard, seed)


def train(
    model: Model,
    shard: Shard,
    eval_set: EvalSet,
    validation: Validation,
    seed: int,
    make_pass: MakePass = eager_pass,
    paused: State | None = None,
    seconds: float = math.inf,
    epochs: int | None = None,
    progress: ReplayProgress | None = None,
) -> Stepper[tuple[Training, State]]:
    """Returns the best epoch's state as it was at the end of the training split.

    After `seconds` or `epochs` it pauses instead: the summary has no validation value yet, and the
    state is all that `paused` needs to go on exactly as if it had not.
    """
    config, seen, begun = model.config, shard.without_held_out(), perf_counter()
    model.fit(revealed_span(seen.index, seen.spans["train"]))
    replay = Replay(
        model, shard, eval_set, validation.history, make_pass=make_pass, progress=progress
    )

    def validate() -> Stepper[dict[str, float | None]]:
        predictions, rules = (yield from replay.run())["time-aware"].contested(), shard.rules
        averaging = validation.averaging if rules.pooling == "event" else rules.pooling
        value = measure(predictions, validation.metric, validation.ties, averaging)
        if value is None:
            raise ValueError("no validation query has a negative: every pair is true")
        if not rules.stops_on_auroc_too:
            return {"validation": value}
        auroc = measure(predictions, "auroc", averaging=rules.pooling)
        return {"validation": value, "auroc": auroc}

    def mrr_by_relation() -> Tensor:
        ranks = run_to_end(replay.run())["time-aware"].contested()
        each = per_query("mrr", ranks.above, ranks.tied, validation.ties)
        total, count = (np.bincount(ranks.rel, w, model.graph.relations) for w in (each, None))
        device = shard.index.device
        return torch.tensor(total, device=device) / torch.tensor(count, device=device)

    if not isinstance(config, TrainedConfig):
        model.tune(mrr_by_relation)
        model.reset()
        yield from observe_split(model, seen, seen.spans["train"])
        state = copy.deepcopy(model.state_dict())
        return Training(validation=(yield from validate())["validation"]), state

    trainer = trainer_for(model, seen, seed, make_pass)
    summary, best = Training(), {}
    if paused:
        summary, best = Training.model_validate(paused["summary"]), paused["best"]
        trainer.load_state_dict(paused["trainer"])
    while True:
        started = perf_counter()
        loss = yield from trainer.epoch()
        summary.seconds += perf_counter() - started
        summary.steps += len(trainer.steps)
        state = copy.deepcopy(model.state_dict())  # before validation adds to its memory
        measured = (yield from validate()) if config.stop_on == "validation" else {}
        epoch = Epoch.model_validate({"loss": loss, **measured})
        if not summary.curve or improves(epoch, summary.curve[summary.best_epoch - 1], config):
            summary.best_epoch, best = len(summary.curve) + 1, state
        summary.curve.append(epoch)
        if is_over(summary.curve, summary.best_epoch, config):
            break
        if perf_counter() - begun >= seconds or len(summary.curve) >= (epochs or config.epochs):
            so_far = {"summary": summary.model_dump(), "trainer": trainer.state_dict()}
            return summary, {**so_far, "best": best}

    summary.validation = summary.curve[summary.best_epoch - 1].validation
    if summary.validation is None:
        model.load_state_dict(best)
        summary.validation = (yield from validate())["validation"]
    return summary, best
