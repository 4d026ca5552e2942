"""The base class of the trainers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch

from tgsweep.evaluation.steps import WAIT, Step, Stepper
from tgsweep.graph.index import EventIndex
from tgsweep.models.base import Model
from tgsweep.training.adam import Adam
from tgsweep.training.random_state import random_state, set_random_state


class Trainer(ABC):
    """Runs epochs of optimiser steps, and holds all that a paused training needs to go on."""

    steps: list[Step]

    def __init__(
        self, model: Model, index: EventIndex, seed: int, lr: float, weight_decay: float = 0
    ) -> None:
        self._model, self._index, self._seed = model, index, seed
        captured = index.device.type == "cuda" and model.capturable
        self._optimizer = Adam(model.parameters(), lr, weight_decay, captured)
        # On the device and changed in place, so that a captured step sees them.
        self._epoch = torch.zeros((), dtype=torch.int64, device=index.device)
        self._loss = torch.zeros((), dtype=torch.float64, device=index.device)

    def epoch(self) -> Stepper[float]:
        """Trains for one epoch, and returns the mean loss of its steps."""
        self._model.train()
        self._model.reset()
        self._epoch += 1
        self._loss.zero_()
        yield from self._run_steps()
        yield WAIT
        loss = self._loss.item() / len(self.steps)
        if not math.isfinite(loss):
            raise FloatingPointError(f"training diverged: the loss is {loss}; try a lower lr")
        return loss

    def state_dict(self) -> dict[str, Any]:
        on_cpu, *on_gpu = random_state(self._index.device)
        return {
            "model": self._model.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "epoch": self._epoch,
            "random": on_cpu,
            "gpu_random": on_gpu,
            "device": self._index.device.type,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._model.load_state_dict(state["model"])
        self._optimizer.load_state_dict(state["optimizer"])
        self._epoch.copy_(state["epoch"])
        if state["device"] != self._index.device.type:  # whose random state is of another kind
            torch.manual_seed(hash((self._seed, int(state["epoch"]))))
        else:
            set_random_state([state["random"], *state.get("gpu_random", [])])

    @abstractmethod
    def timing_step(self, step: Step) -> Callable[[], Stepper[None]]:
        """A function that runs one step out of turn, to time it. That spoils the model."""

    @abstractmethod
    def _run_steps(self) -> Stepper[None]:
        """Runs an epoch's steps, each of which adds its loss to `_loss`."""
