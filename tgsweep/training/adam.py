"""Adam, through PyTorch's fused function. The class `torch.optim.Adam` is avoided because its first
use imports the compiler, which costs every worker 1.4 s."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """Keeps Adam's moments for the parameters that have had a gradient."""

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, weight_decay: float, capturable: bool
    ) -> None:
        self._parameters = list(parameters)
        if not self._parameters:
            raise ValueError("it has no weights to train; make its Config a tgsweep.ModelConfig")
        self._options: dict[str, Any] = {
            "lr": lr,
            "weight_decay": weight_decay,
            "capturable": capturable,
        }
        self._state: dict[int, dict[str, Tensor]] = {}  # by place, from its first gradient on

    def set_lr(self, lr: float) -> None:
        self._options["lr"] = lr

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        weights, gradients, states = [], [], []
        for place, weight in enumerate(self._parameters):
            if weight.grad is None:
                continue
            if place not in self._state:
                self._state[place] = {
                    "step": weight.new_zeros((), dtype=torch.float32),
                    "exp_avg": torch.zeros_like(weight),
                    "exp_avg_sq": torch.zeros_like(weight),
                }
            weights.append(weight)
            gradients.append(weight.grad.to_dense())
            states.append(self._state[place])
        means, squares, steps = (
            [each[key] for each in states] for key in ("exp_avg", "exp_avg_sq", "step")
        )
        adam(
            weights, gradients, means, squares, [], steps, fused=True, amsgrad=False, beta1=0.9,
            beta2=0.999, eps=1e-8, maximize=False, **self._options,
        )  # fmt: skip

    def tensors(self) -> dict[str, list[Tensor]]:
        """Every tensor that a step changes, in named groups."""
        names = {
            "exp_avg": "the gradients",
            "exp_avg_sq": "the squared gradients",
            "step": "the count of steps",
        }
        kept = {name: [each[key] for each in self._state.values()] for key, name in names.items()}
        return {**kept, "the weights": self._parameters}

    def state_dict(self) -> dict[str, Any]:
        return {"state": self._state}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        self._state = {
            place: {
                key: each.to(self._parameters[place].device, copy=True)
                for key, each in state.items()
            }
            for place, state in stored["state"].items()
        }
