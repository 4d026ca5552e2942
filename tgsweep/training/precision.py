"""The lower precisions of a training step. Evaluation always has full precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from tgsweep.models.configs import Precision


@contextmanager
def matrix_products(precision: Precision) -> Iterator[None]:
    """Lets a GPU round the factors of matrix products to TF32. The switch is the whole process's,
    so nothing inside may yield to another trial."""
    before = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = precision != "float32"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before


def forward_pass(precision: Precision, device: torch.device) -> torch.autocast:
    # A captured step must cast the weights each time, and not read an earlier cast.
    return torch.autocast(device.type, torch.bfloat16, precision == "bf16", cache_enabled=False)
