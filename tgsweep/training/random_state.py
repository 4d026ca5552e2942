"""The state of PyTorch's default random generators."""

import torch
from torch import Tensor


def random_state(device: torch.device) -> list[Tensor]:
    """The CPU's generator and then, on a GPU, the GPU's."""
    on_gpu = [torch.cuda.get_rng_state()] if device.type == "cuda" else []
    return [torch.get_rng_state(), *on_gpu]


def set_random_state(state: list[Tensor]) -> None:
    torch.set_rng_state(state[0].cpu())
    for on_gpu in state[1:]:
        torch.cuda.set_rng_state(on_gpu.cpu())
