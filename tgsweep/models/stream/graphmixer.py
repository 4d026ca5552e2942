"""GraphMixer (Cong et al., 2023)."""

from functools import partial

import torch
from torch import Tensor, nn

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History
from tgsweep.graph.tensors import take
from tgsweep.models.configs import GraphMixerConfig
from tgsweep.models.layers.basic import Dropout, join, narrowed_linear
from tgsweep.models.layers.neighbors import NeighborSampler
from tgsweep.models.layers.sharing import representatives
from tgsweep.models.layers.transformer import add_projection
from tgsweep.models.stream.base import EmbeddingModel


class MixerLayer(nn.Module):
    """An MLP-Mixer layer: an MLP across the neighbour slots, then one across the channels."""

    def __init__(self, slots: int, channels: int, dropout: float) -> None:
        super().__init__()
        self.slot_norm = nn.LayerNorm(slots)
        self.slot_in = nn.Linear(slots, slots // 2)
        self.slot_out = nn.Linear(slots // 2, slots)
        self.channel_norm = nn.LayerNorm(channels)
        self.channel_in = nn.Linear(channels, 4 * channels)
        self.channel_out = nn.Linear(4 * channels, channels)
        self.dropout = Dropout(dropout)

    def forward(self, rows: Tensor, pool: bool) -> Tensor:
        """Mixes [M, K, channels] rows, and with `pool` averages them over the slots."""
        hidden = self.dropout(nn.functional.gelu(self.slot_in(self.slot_norm(rows.mT))))
        rows = rows + self.dropout(self.slot_out(hidden)).mT
        hidden = self.dropout(nn.functional.gelu(self.channel_in(self.channel_norm(rows))))
        mean = partial(torch.mean, dim=1) if pool else None
        return add_projection(rows, hidden, self.channel_out, self.dropout, mean)


class GraphMixer(EmbeddingModel):
    """An MLP-Mixer over the ages and features of a node's events, ignoring who they were with."""

    config: GraphMixerConfig

    def __init__(self, config: GraphMixerConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph)
        channels, time_width, slots = self.edge_width, config.time_width, config.neighbors
        self.sampler = NeighborSampler(config, graph)
        inputs, outputs = graph.edge_features + time_width, channels + graph.node_features
        self.project = narrowed_linear(inputs, channels, fan_in=channels + time_width)
        layers = (MixerLayer(slots, channels, config.dropout) for _ in range(config.layers))
        self.layers = nn.ModuleList(layers)
        self.out = narrowed_linear(outputs, self.width, fan_in=channels + self.width)
        self.floats_per_pair = config.layers * config.neighbors * 20 * channels

    def embed(self, past: History, nodes: Tensor, time: Tensor, is_source: Tensor) -> Tensor:
        recent = self.sampler(past, nodes)  # [M, K]
        # All nodes without a past mix to the same vector.
        keys = torch.arange(len(nodes), device=nodes.device).where(recent.valid[:, -1], -1)
        kept, place = representatives(keys, past.fixed_shapes)
        ages = self.time(time[kept, None], recent.time[kept]) * recent.valid[kept, :, None]
        rows = self.project(join(take(recent.features, kept), ages))  # [M, K, channels]
        for layer in self.layers:
            rows = layer(rows, pool=layer is self.layers[-1])
        features = past.node_features(nodes)
        if self.graph.node_features:
            count = self.config.feature_neighbors
            mean = past.mean_neighbor_features(nodes, count, self.sampler.draw)
            features = features + mean / count  # DyGLib divides the mean by the count once more
        return self.out(join(take(rows, place), features))
