"""Fast, leak-free sweeps for link prediction on temporal graphs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tgsweep.errors import ClusterError, InputError

if TYPE_CHECKING:
    from tgsweep.api.listing import available
    from tgsweep.api.preview import check, estimate, inspect, plan
    from tgsweep.api.sweeps import Sweep, launch, report, resume, status
    from tgsweep.graph.events import GraphInfo
    from tgsweep.graph.history import History
    from tgsweep.graph.queries import Queries, Revealed, Tally
    from tgsweep.models.base import Model
    from tgsweep.models.configs import ModelConfig, OwnLossConfig, PairwiseConfig
    from tgsweep.models.space import Range
    from tgsweep.serving.predicting import predict

__version__ = "0.3.0"
__all__ = [
    "ClusterError", "GraphInfo", "History", "InputError", "Model", "ModelConfig", "OwnLossConfig",
    "PairwiseConfig", "Queries", "Range", "Revealed", "Sweep", "Tally", "available", "check",
    "estimate", "inspect", "launch", "plan", "predict", "report", "resume", "status",
]  # fmt: skip
_HOMES = {
    "graph.events": "GraphInfo",
    "graph.history": "History",
    "graph.queries": "Queries Revealed Tally",
    "models.base": "Model",
    "models.configs": "ModelConfig OwnLossConfig PairwiseConfig",
    "models.space": "Range",
    "api.sweeps": "Sweep launch report resume status",
    "api.listing": "available",
    "serving.predicting": "predict",
    "api.preview": "check estimate inspect plan",
}


def __getattr__(name: str) -> Any:
    """Loads the API on first use, so that `--help` and a bare trial import none of it."""
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"tgsweep.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
