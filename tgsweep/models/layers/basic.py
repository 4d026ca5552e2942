"""Linear layers and the time encoder."""

import torch
from torch import Tensor, nn


def narrowed_linear(inputs: int, outputs: int, fan_in: int, bias: bool = True) -> nn.Linear:
    """A layer of `fan_in` inputs, less the columns that would only meet zero-padded features.

    Such columns never get a gradient. The rest start as they would in the whole layer.
    """
    layer = nn.Linear(inputs, outputs, bias)
    for weights in layer.parameters():
        nn.init.uniform_(weights, -(fan_in**-0.5), fan_in**-0.5)
    return layer


def add_features(vectors: Tensor, features: Tensor) -> Tensor:
    """The sum, with the features zero-padded to the vectors' width."""
    missing = vectors.shape[-1] - features.shape[-1]
    return vectors + nn.functional.pad(features, (0, missing)) if features.shape[-1] else vectors


def join(*parts: Tensor) -> Tensor:
    """Concatenates along the last axis, without a copy where only one part has any width."""
    present = [part for part in parts if part.shape[-1]]
    return present[0] if len(present) == 1 else torch.cat(present, -1)


class TimeEncoder(nn.Module):
    """cos(w·age + b), with frequencies from 1 down to 1e-9 per time unit."""

    def __init__(self, width: int, trainable: bool) -> None:
        super().__init__()
        frequencies = torch.logspace(0, -9, width, dtype=torch.float64).float()
        self.weight = nn.Parameter(frequencies, trainable)
        self.bias = nn.Parameter(torch.zeros(width), trainable)

    def forward(self, age: Tensor) -> Tensor:  # [...] -> [..., width]
        # As a matrix product, the gradient needs no temporary of the output's size.
        phase = torch.addmm(self.bias, age.reshape(-1, 1), self.weight[None])
        return phase.cos().view(*age.shape, -1)

    def at_zero(self) -> Tensor:  # [width]
        return self.bias.cos()
