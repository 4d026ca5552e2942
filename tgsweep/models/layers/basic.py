"""Linear layers, dropout and the time encoder."""

import math
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tgsweep.graph.events import GraphInfo


def narrowed_linear(inputs: int, outputs: int, fan_in: int, bias: bool = True) -> nn.Linear:
    """Builds a layer of `fan_in` inputs without the weights that would meet only zero features.
    Those would never get a gradient. The rest are initialised as in the whole layer."""
    with warnings.catch_warnings(action="ignore"):  # about a layer with no column left
        layer = nn.Linear(inputs, outputs, bias)
    for weights in layer.parameters():
        nn.init.uniform_(weights, -(fan_in**-0.5), fan_in**-0.5)
    return layer


def mlp(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width))


def add_features(vectors: Tensor, features: Tensor) -> Tensor:
    """Adds features to vectors, zero-padding the features to the vectors' width."""
    missing = vectors.shape[-1] - features.shape[-1]
    return vectors + nn.functional.pad(features, (0, missing)) if features.shape[-1] else vectors


def join(*parts: Tensor) -> Tensor:
    """Concatenates along the last axis, without a copy where only one part has any width."""
    present = [part for part in parts if part.shape[-1]]
    return present[0] if len(present) == 1 else torch.cat(present, -1)


def unit(rows: Tensor) -> Tensor:
    """Scales each row to length 1."""
    return _Unit.apply(rows)


class _Unit(torch.autograd.Function):
    """Normalisation whose gradient takes three passes over the rows, where autograd's takes
    eight."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        scale = torch.linalg.vector_norm(rows, dim=-1, keepdim=True).clamp_(min=1e-12).reciprocal_()
        scaled = rows * scale
        ctx.save_for_backward(scaled, scale)
        return scaled

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> Any:
        scaled, scale = ctx.saved_tensors
        along = (product := outer[0] * scaled).sum(-1, keepdim=True)
        return torch.addcmul(outer[0], scaled, along, value=-1, out=product).mul_(scale)


def gru_update(cell: nn.GRUCell, given: Tensor, state: Tensor) -> Tensor:
    """Takes a GRU step from an input that is already projected. A one-row state broadcasts."""
    own = nn.functional.linear(state, cell.weight_hh, cell.bias_hh)
    (reset, keep, new), (own_reset, own_keep, own_new) = given.chunk(3, 1), own.chunk(3, 1)
    proposed = torch.addcmul(new, (reset + own_reset).sigmoid_(), own_new).tanh_()
    return torch.lerp(proposed, state, (keep + own_keep).sigmoid_())


class Dropout(nn.Dropout):
    """Dropout that, on a CPU, cuts four 16-bit draws from each word of a fast generator seeded by
    PyTorch. PyTorch's own draws a slow word per element, and outlasts the products around it."""

    @property
    def active(self) -> bool:
        return self.training and self.p > 0

    def forward(self, input: Tensor) -> Tensor:
        if not self.active or input.device.type != "cpu":
            return super().forward(input)
        return input * self._mask(input)

    def after_relu(self, input: Tensor, slope: float = 0.0) -> Tensor:
        """Applies a leaky ReLU and the dropout as one mask, overwriting the input."""
        if not self.active or input.device.type != "cpu":
            return self(nn.functional.leaky_relu_(input, slope))
        with torch.no_grad():
            mask = self._mask(input)
            times_slope = torch.ops.aten.leaky_relu_backward.grad_input
            times_slope(mask, input, slope, False, grad_input=mask)
        return input.mul_(mask)

    def _mask(self, input: Tensor) -> Tensor:
        dropped = min(round(self.p * 2**16), 2**16 - 1)
        generator = np.random.SFC64(int(torch.randint(2**62, (), device="cpu")))
        draws = generator.random_raw(-(-input.numel() // 4)).view(np.uint16)[: input.numel()]
        mask = np.multiply(draws >= dropped, np.float32(2**16 / (2**16 - dropped)))
        return torch.from_numpy(mask.reshape(input.shape)).to(input.dtype)


class TimeEncoder(nn.Module):
    """The time encoding cos(w·age + b), with frequencies from 1 down to 1e-9 per time unit."""

    def __init__(self, graph: GraphInfo, width: int, trainable: bool) -> None:
        super().__init__()
        self.graph = graph
        frequencies = torch.logspace(0, -9, width, dtype=torch.float64).float()
        self.weight = nn.Parameter(frequencies, trainable)
        self.bias = nn.Parameter(torch.zeros(width), trainable)

    def forward(self, later: Tensor, earlier: Tensor) -> Tensor:  # [...] ticks -> [..., width]
        age = self.graph.elapsed(later, earlier)
        weights = (each if torch.is_grad_enabled() else each.detach() for each in self.parameters())
        return _Cosine.apply(age.flatten(), *weights).unflatten(0, age.shape)

    def at_zero(self) -> Tensor:  # [width]
        return self.bias.cos()


class _Cosine(torch.autograd.Function):
    """A cosine that first drops whole turns, since large angles take a slow path. That rounds no
    more than the product does. Its gradient needs one temporary, where autograd's needs four."""

    @staticmethod
    def forward(ctx: Any, age: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        # A tensor, since CUDA divides by a number through its reciprocal. One bit more or less in
        # a frequency is a wholly different angle at an age of months.
        tau = weight.new_full((), math.tau)
        turns = torch.addcmul(bias / tau, age[:, None], weight / tau)
        angle = turns.frac_().mul_(math.tau)
        ctx.save_for_backward(age, angle)
        return angle.cos() if any(ctx.needs_input_grad) else angle.cos_()

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> Any:
        age, angle = ctx.saved_tensors
        by_weight, by_bias = -torch.stack([age, torch.ones_like(age)]) @ angle.sin().mul_(outer[0])
        return None, by_weight, by_bias
