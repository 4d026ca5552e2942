"""A copy of a network that goes on learning from revealed events."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from tgsweep.models.signalrank.network import Network

Loss = Callable[[Network], Tensor]
_STEPS = 3  # gradient steps on each batch of events
_AVERAGED = 4  # scoring uses the mean weights of about this many steps


class Adapter(nn.Module):
    """An online learner with RMSprop. All state is in the `state_dict`, so a replay can be
    undone."""

    updates: Tensor

    def __init__(self, trained: Network, lr: float) -> None:
        super().__init__()
        self._lr = lr
        copies = (copy.deepcopy(trained).requires_grad_(False) for _ in range(3))
        self.learning, self.averaged, self.squares = copies
        self.register_buffer("updates", torch.zeros((), dtype=torch.int64))

    def reset(self) -> None:
        self.updates.zero_()

    def current(self, trained: Network) -> Network:
        return self.averaged if self.updates else trained

    @torch.no_grad()
    def learn(self, trained: Network, loss: Loss) -> None:
        if not self.updates:
            self.learning.load_state_dict(trained.state_dict())
        weights = list(self.learning.requires_grad_().parameters())
        for _ in range(_STEPS):
            with torch.enable_grad():
                cost = loss(self.learning)
                gradients = torch.autograd.grad(cost, weights, materialize_grads=True)
            self.updates += 1
            first = 1 / int(self.updates)  # so that the first step overwrites both means
            copies = (weights, gradients, self.squares.parameters(), self.averaged.parameters())
            for weight, gradient, square, mean in zip(*copies, strict=True):
                spread = square.lerp_(gradient.square(), max(first, 0.01)).sqrt() + 1e-4
                weight.addcdiv_(gradient, spread, value=-self._lr)
                mean.lerp_(weight, max(first, 1 / _AVERAGED))
        self.learning.requires_grad_(False)
