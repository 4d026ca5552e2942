"""Computing once what several rows of a batch have in common."""

import torch
from torch import Tensor


def distinct(keys: Tensor, bound: int, fixed_shapes: bool) -> tuple[Tensor, Tensor]:
    """Values to compute, and for each key its position among them. Keys are in `range(bound)`.

    With fixed shapes the values may repeat or go unused: they are the keys as they come or the
    whole range, whichever is shorter.
    """
    if not fixed_shapes:
        values, position = keys.unique(return_inverse=True)
        return values, position
    if bound <= keys.numel():
        return torch.arange(bound, device=keys.device), keys
    return keys.reshape(-1), torch.arange(keys.numel(), device=keys.device).view(keys.shape)
