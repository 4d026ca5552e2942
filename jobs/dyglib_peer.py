"""Training steps of DyGLib's models, imported from a checkout that the user has."""

import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import numpy as np
import torch

from tgsweep.data.dataset import Dataset
from tgsweep.models.configs import GraphMixerConfig, TGNConfig


def training_steps(
    checkout: Path,
    config: TGNConfig | GraphMixerConfig,
    dataset: Dataset,
    device: torch.device,
    first: int,
) -> Iterator[None]:
    """Yields after each step, from batch `first` on. DyGLib's per-batch metrics and its reading
    of the loss are left out, in its favour."""
    sys.path.insert(0, str(checkout))
    utils, loading = import_module("utils.utils"), import_module("utils.DataLoader")
    events, size = dataset.events, dataset.span("train").stop
    src, dst, ids = events.src[:size] + 1, events.dst[:size] + 1, np.arange(1, size + 1)
    time = (events.time[:size] - events.time[0]) / dataset.stream.ticks_per_unit
    edge_features = np.zeros((size + 1, config.edge_width), np.float32)
    edge_features[1:, : events.features.shape[1]] = events.features[:size]
    shared = {
        "node_raw_features": np.zeros((dataset.stream.graph.nodes + 1, config.width), np.float32),
        "edge_raw_features": edge_features,
        "neighbor_sampler": utils.get_neighbor_sampler(
            loading.Data(src, dst, time, ids, np.zeros(size)), "recent"
        ),
        "time_feat_dim": config.time_width,
        "num_layers": config.layers,
        "dropout": config.dropout,
        "device": str(device),
    }
    if isinstance(config, TGNConfig):
        encoder = import_module("models.MemoryModel").MemoryModel(**shared, num_heads=config.heads)
    else:
        encoder = import_module("models.GraphMixer").GraphMixer(
            **shared, num_tokens=config.neighbors
        )
    head = import_module("models.modules").MergeLayer(*[config.width] * 3, 1)
    optimizer = torch.optim.Adam(
        torch.nn.ModuleList([encoder, head]).to(device).parameters(), config.lr
    )
    sampler = utils.NegativeEdgeSampler(src, dst)

    for start in range(first * config.batch_size, size, config.batch_size):
        batch, losses = slice(start, start + config.batch_size), []
        for true, other in ((False, sampler.sample(len(src[batch]))[1]), (True, dst[batch])):
            extra = (
                {"edge_ids": ids[batch] if true else None, "edges_are_positive": true}
                if isinstance(config, TGNConfig)
                else {"time_gap": config.feature_neighbors}
            )
            pair = encoder.compute_src_dst_node_temporal_embeddings(
                src[batch], other, time[batch], num_neighbors=config.neighbors, **extra
            )
            chance = head(*pair).sigmoid()
            losses.append(
                torch.nn.functional.binary_cross_entropy(chance, torch.full_like(chance, true))
            )
        optimizer.zero_grad()
        torch.stack(losses).mean().backward()
        optimizer.step()
        if isinstance(config, TGNConfig):
            encoder.memory_bank.detach_memory_bank()
        yield
