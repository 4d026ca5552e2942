"""Training steps of TGM's models, through the `train` function of its own example scripts."""

import runpy
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from importlib import import_module
from inspect import signature
from itertools import islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from tgsweep.data.dataset import Dataset
from tgsweep.models.configs import StreamConfig

MODELS: dict[str, dict[str, Any]] = {  # the options that give each the sizes of our defaults
    "tgn": {"memory_dim": 172, "n_nbrs": [20]},
    "tgat": {"n_nbrs": [20, 20], "sampling": "recency"},
    "dygformer": {"max_sequence_length": 64, "patch_size": 2},
}


class _Turn:
    """A loader that stops after a few batches, and goes on from there the next time."""

    def __init__(self, loader: Any) -> None:
        self.dgraph, self.batches, self.steps = loader.dgraph, iter(loader), 0

    def __iter__(self) -> Iterator[Any]:
        return islice(self.batches, self.steps)


def trainer(
    checkout: Path,
    name: str,
    config: StreamConfig,
    dataset: Dataset,
    device: torch.device,
    first: int,
) -> Callable[[int], None]:
    """A function that runs so many more steps, from batch `first` on. Missing features get a
    width of 1, in TGM's favour."""
    sys.path.insert(0, str(checkout))
    data_class, events = import_module("tgm.data").DGData, dataset.events
    features = events.features if events.features.size else np.zeros((len(events), 1), np.float32)
    data = data_class.from_raw(
        edge_time=torch.tensor(events.time - events.time[0]),
        edge_index=torch.tensor(np.stack([events.src, events.dst], 1), dtype=torch.int32),
        edge_x=torch.tensor(features),
        static_node_x=torch.zeros(dataset.stream.graph.nodes, 1),
    )
    script = checkout / "examples" / "linkproppred" / f"{name}.py"
    options = {"epochs": 0, "device": str(device), "bsize": config.batch_size, "dropout": 0.0}
    options |= {"embed_dim": config.width, **MODELS[name]}

    def parse(parser: ArgumentParser) -> Namespace:
        return Namespace(**vars(parser.parse_known_args([])[0]) | options)

    with (  # the script sets itself up on our events, needs no TGB download, and trains nothing
        patch.object(ArgumentParser, "parse_args", parse),
        patch.object(data_class, "from_tgb", lambda _: data),
        patch(
            "tgm.hooks.recipe.TGBNegativeEdgeSamplerHook",
            lambda *_, **__: import_module("tgm.hooks").RandomNegativeEdgeSamplerHook(0, 1),
        ),
        patch("tgm.util.logging.enable_logging"),
    ):
        scope = runpy.run_path(str(script))
    scope["hm"].set_active_hooks(scope["train_key"])
    scope["loader"] = turn = _Turn(scope["train_loader"])
    for _ in islice(turn.batches, first):  # its hooks note each batch's neighbours
        pass
    if memory := scope.get("memory"):
        memory.reset_state = lambda: None  # a turn is not a new epoch

    def advance(steps: int) -> None:
        turn.steps = steps
        scope["train"](*(scope[key] for key in signature(scope["train"]).parameters))

    return advance
