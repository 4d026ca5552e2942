"""Training steps and rankings of DyGLib's models, and whole runs of its own script."""

import sys
from collections.abc import Callable
from importlib import import_module
from inspect import signature
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from tgsweep.data.dataset import Dataset
from tgsweep.models.configs import StreamConfig

MODELS = {  # ours: its module and class, and its own name
    "jodie": ("MemoryModel", "JODIE"),
    "dyrep": ("MemoryModel", "DyRep"),
    "tgn": ("MemoryModel", "TGN"),
    "tgat": ("TGAT", "TGAT"),
    "cawn": ("CAWN", "CAWN"),
    "tcl": ("TCL", "TCL"),
    "graphmixer": ("GraphMixer", "GraphMixer"),
    "dygformer": ("DyGFormer", "DyGFormer"),
}
_ARGUMENTS = {  # its: ours
    "time_feat_dim": "time_width",
    "num_layers": "layers",
    "num_heads": "heads",
    "num_walk_heads": "heads",
    "num_neighbors": "neighbors",
    "num_tokens": "neighbors",
    "time_gap": "feature_neighbors",
    "position_feat_dim": "position_width",
    "walk_length": "walk_length",
    "channel_embedding_dim": "channel_width",
    "patch_size": "patch",
    "max_input_sequence_length": "length",
    "dropout": "dropout",
}
# Its split samples from a set, which Python 3.11 refuses. The one checkpoint that it loads is its
# own, written in the same run, and holds more than tensors.
_RUN_SCRIPT = """
import os, random, runpy, sys
os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
sample = random.sample
random.sample = lambda items, count: sample(tuple(items), count)
sys.path.insert(0, sys.argv.pop(1))
runpy.run_path(sys.path[0] + "/train_link_prediction.py", run_name="__main__")
"""


def write_data(dataset: Dataset, folder: Path) -> None:
    """Where the script, run in that folder, finds what it takes for UCI."""
    (place := folder / "processed_data" / "uci").mkdir(parents=True)
    events = dataset.events
    time = (events.time - events.time[0]) / dataset.stream.ticks_per_unit
    rows = {"u": events.src + 1, "i": events.dst + 1, "ts": time, "label": 0}
    pd.DataFrame(rows | {"idx": np.arange(len(events)) + 1}).to_csv(place / "ml_uci.csv")
    np.save(place / "ml_uci.npy", np.pad(events.features, ((1, 0), (0, 0))))
    np.save(place / "ml_uci_node.npy", np.zeros((dataset.stream.graph.nodes + 1, 0)))


def command(checkout: Path, name: str, params: dict[str, Any]) -> list[str]:
    """One run, with no test before its end."""
    options = {its: params[ours] for its, ours in _ARGUMENTS.items() if ours in params}
    options.pop("num_tokens", None)
    options |= {"dataset_name": "uci", "model_name": MODELS[name][1], "num_runs": 1}
    options |= {"num_epochs": params["epochs"], "test_interval_epochs": params["epochs"] + 1}
    given = (f"--{key}={value}" for key, value in options.items())
    return [sys.executable, "-c", _RUN_SCRIPT, str(checkout), *given]


def _call(function: Callable[..., Any], *arguments: Any, **offered: Any) -> Any:
    accepted = signature(function).parameters
    return function(*arguments, **{key: offered[key] for key in offered if key in accepted})


class _Model:
    """An encoder and its head, which know a dataset's first `size` events."""

    def __init__(
        self,
        checkout: Path,
        name: str,
        config: StreamConfig,
        dataset: Dataset,
        device: torch.device,
        size: int,
    ) -> None:
        sys.path.insert(0, str(checkout))
        utils, loading = import_module("utils.utils"), import_module("utils.DataLoader")
        events = dataset.events
        src, dst, ids = events.src[:size] + 1, events.dst[:size] + 1, np.arange(1, size + 1)
        time = (events.time[:size] - events.time[0]) / dataset.stream.ticks_per_unit
        edge_features = np.zeros((size + 1, config.edge_width), np.float32)
        edge_features[1:, : events.features.shape[1]] = events.features[:size]
        options = {
            its: getattr(config, ours) for its, ours in _ARGUMENTS.items() if hasattr(config, ours)
        }
        module, own_name = MODELS[name]
        encoder = _call(
            getattr(import_module(f"models.{module}"), module),
            np.zeros((dataset.stream.graph.nodes + 1, config.width), np.float32),
            edge_features,
            utils.get_neighbor_sampler(loading.Data(src, dst, time, ids, np.zeros(size)), "recent"),
            model_name=own_name,
            num_depths=options.get("num_neighbors", 0) + 1,
            device=str(device),
            **options,
        )
        head = import_module("models.modules").MergeLayer(*[config.width] * 3, 1)
        self.modules = torch.nn.ModuleList([encoder, head]).to(device)
        self.events, self.negatives = (src, dst, time, ids), utils.NegativeEdgeSampler(src, dst)
        self._encoder, self._head, self._options = encoder, head, options

    def chance(
        self, src: np.ndarray, dst: np.ndarray, time: np.ndarray, ids: np.ndarray | None = None
    ) -> torch.Tensor:
        """With their `ids` the pairs are true events, which a memory takes in."""
        embed = self._encoder.compute_src_dst_node_temporal_embeddings
        true = ids is not None
        pair = _call(embed, src, dst, time, edge_ids=ids, edges_are_positive=true, **self._options)
        return self._head(*pair).sigmoid()

    def detach_memory(self) -> None:
        if hasattr(self._encoder, "memory_bank"):
            self._encoder.memory_bank.detach_memory_bank()


def trainer(
    checkout: Path,
    name: str,
    config: StreamConfig,
    dataset: Dataset,
    device: torch.device,
    first: int,
) -> Callable[[int], None]:
    """A function that runs so many more steps, from batch `first` on. DyGLib's per-batch metrics
    and its reading of the loss are left out, in its favour."""
    size = dataset.span("train").stop
    model = _Model(checkout, name, config, dataset, device, size)
    optimizer = torch.optim.Adam(model.modules.parameters(), config.lr)
    starts = iter(range(first * config.batch_size, size, config.batch_size))

    def advance(steps: int) -> None:
        for start in islice(starts, steps):
            src, dst, time, ids = (each[start : start + config.batch_size] for each in model.events)
            false = model.chance(src, model.negatives.sample(len(src))[1], time)
            chances = torch.stack([false, model.chance(src, dst, time, ids)])
            labels = torch.stack([torch.zeros_like(false), torch.ones_like(false)])
            optimizer.zero_grad()
            torch.nn.functional.binary_cross_entropy(chances, labels).backward()
            optimizer.step()
            model.detach_memory()

    return advance


def ranker(
    checkout: Path, name: str, config: StreamConfig, dataset: Dataset, device: torch.device
) -> Callable[[int, np.ndarray], None]:
    """A function that scores an event's source against some nodes, as DyGLib's port to TGB does.
    The memory is empty, in its favour."""
    model = _Model(checkout, name, config, dataset, device, len(dataset.events))
    model.modules.eval()

    @torch.no_grad()
    def score(event: int, nodes: np.ndarray) -> None:
        src, _, time, _ = (each[event].repeat(len(nodes)) for each in model.events)
        model.chance(src, nodes + 1, time).cpu()

    return score
