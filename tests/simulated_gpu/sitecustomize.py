"""Gives a Ray worker that was assigned a GPU a simulated one, as it imports PyTorch.

    PYTHONPATH=tests/simulated_gpu RAY_OVERRIDE_RESOURCES='{"GPU": 1}' tgsweep launch grid

SIMULATED_GPU_DEFECT names one of `simulated_cuda.DEFECTS`. SIMULATED_GPU_FAULT_AFTER=N causes a
device-side assert after N operators, in the one worker that first creates the file `gpu-faulted`.
"""

import importlib.abc
import importlib.util
import os
import sys

_entered = []


def _fault_after():
    if operators := int(os.environ.get("SIMULATED_GPU_FAULT_AFTER", 0)):
        try:
            open("gpu-faulted", "x").close()
        except FileExistsError:
            return 0
    return operators


class _AfterTorch(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        load = spec.loader.exec_module

        def exec_module(module):
            load(module)
            # Ray sets this in a worker that has a GPU, and a worker imports Ray first.
            if os.environ.get("CUDA_VISIBLE_DEVICES") and "ray" in sys.modules:
                from simulated_cuda import simulated_cuda

                defect = os.environ.get("SIMULATED_GPU_DEFECT")
                _entered.append(simulated_cuda(_fault_after(), defect))
                _entered[-1].__enter__()

        spec.loader.exec_module = exec_module
        return spec


sys.meta_path.insert(0, _AfterTorch())
