"""Starting CUDA in a worker, and what to do when PyTorch cannot use the GPU."""

import os
import re
import warnings

import torch

from tgsweep.errors import UnusableGpuError, one_line

GPU = torch.device("cuda", 0)  # Ray leaves a worker only its own
_OLDEST_FOR_CUDA_13 = (7, 5)  # compute capability


def start_gpu() -> None:
    """Initialises CUDA and runs a kernel, since PyTorch also calls a GPU available that it has no
    kernels for. Raises `UnusableGpuError` with the cause and the cure."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # or its results may not repeat
    try:
        with warnings.catch_warnings(action="ignore"):  # they say what the error will
            torch.cuda.init()
            torch.ones(1, device=GPU).add(1).item()
    except (AssertionError, RuntimeError) as error:  # the first from a build without CUDA
        raise UnusableGpuError(
            f"PyTorch {torch.__version__} cannot use the GPU ({one_line(error)}). {_cure(error)} "
            "To train on the CPU instead, launch with `--set resources.device=cpu`"
        ) from error
    torch.backends.cudnn.allow_tf32 = False  # by default convolutions keep only ten bits
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]


def is_alive() -> bool:
    """Waits for all streams, and returns whether CUDA still works. After a device-side assert or an
    illegal access, every CUDA call of the process fails."""
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


def _cure(error: Exception) -> str:
    if re.search("out of memory|busy or unavailable", str(error)):
        return "Another program holds it; `nvidia-smi` shows which."
    too_old = torch.cuda.is_initialized() and (
        torch.cuda.get_device_capability(GPU) < _OLDEST_FOR_CUDA_13
    )
    return (
        "To install a build that fits, run `uv pip install --reinstall-package torch "
        f"'torch<={torch.__version__.partition('+')[0]}' "
        f"--torch-backend {'cu126' if too_old else 'auto'}` on that machine, and from then on use "
        "`uv run --no-sync`."
    )
