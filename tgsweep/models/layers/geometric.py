"""The reductions that come from torch-geometric. It takes three seconds to import, so only the
neural forecasters, whose trials are long, import this module."""

import warnings

from torch import Tensor

with warnings.catch_warnings(action="ignore", category=FutureWarning):  # about torch.jit.script
    from torch_geometric.utils import scatter, softmax


def segment_mean(values: Tensor, slot: Tensor, size: int) -> Tensor:  # [M, D] -> [size, D]
    """Averages the rows of each slot; an empty slot gets zero."""
    return scatter(values, slot, dim_size=size, reduce="mean")


def segment_softmax(values: Tensor, slot: Tensor, size: int) -> Tensor:
    return softmax(values, slot, num_nodes=size)
