"""GraphMixer (Cong et al., 2023), as DyGLib (Yu et al., 2023) computes it."""

from torch import Tensor, nn

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History
from tgsweep.models.configs import GraphMixerConfig
from tgsweep.models.layers.basic import join, narrowed_linear
from tgsweep.models.stream.embedding import EmbeddingModel


class MixerLayer(nn.Module):
    """An MLP across the neighbour slots, then one across the channels."""

    def __init__(self, slots: int, channels: int, dropout: float) -> None:
        super().__init__()
        self.slot_norm = nn.LayerNorm(slots)
        self.slot_in = nn.Linear(slots, slots // 2)
        self.slot_out = nn.Linear(slots // 2, slots)
        self.channel_norm = nn.LayerNorm(channels)
        self.channel_in = nn.Linear(channels, 4 * channels)
        self.channel_out = nn.Linear(4 * channels, channels)
        self.dropout = nn.Dropout(dropout)

    def forward(self, rows: Tensor, pool: bool) -> Tensor:
        """[M, K, channels] to the same, or with `pool` to its mean over the slots."""
        hidden = self._activate(self.slot_in(self.slot_norm(rows.mT)))
        rows = rows + self.dropout(self.slot_out(hidden)).mT
        hidden = self._activate(self.channel_in(self.channel_norm(rows)))
        if pool and not (self.training and self.dropout.p):
            # Without dropout behind it, the last projection commutes with the mean.
            rows, hidden, pool = rows.mean(1), hidden.mean(1), False
        rows = rows + self.dropout(self.channel_out(hidden))
        return rows.mean(1) if pool else rows

    def _activate(self, hidden: Tensor) -> Tensor:
        return self.dropout(nn.functional.gelu(hidden))


class GraphMixer(EmbeddingModel):
    """Mixes the ages and features of a node's latest events, ignoring who they were with.

    Departure from DyGLib: ages are exact.
    """

    config: GraphMixerConfig

    def __init__(self, config: GraphMixerConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph)
        channels, time_width = self.edge_width, config.time_width
        self.project = narrowed_linear(
            graph.edge_features + time_width, channels, fan_in=channels + time_width
        )
        self.layers = nn.ModuleList(
            MixerLayer(config.neighbors, channels, config.dropout) for _ in range(config.layers)
        )
        self.out = narrowed_linear(
            channels + graph.node_features, self.width, fan_in=channels + self.width
        )
        self.floats_per_embedding = config.neighbors * 4 * channels

    def embed(self, past: History, nodes: Tensor, time: Tensor) -> Tensor:
        recent = past.neighbors(nodes, self.config.neighbors)  # [M, K]
        ages = self.time(self.elapsed(time[:, None], recent.time)) * recent.valid[..., None]
        rows = self.project(join(recent.features, ages))  # [M, K, channels]
        for layer in self.layers:
            rows = layer(rows, pool=layer is self.layers[-1])
        features = past.node_features(nodes)
        if self.graph.node_features:
            count = self.config.feature_neighbors
            # DyGLib divides the mean by the count once more.
            features = features + past.mean_neighbor_features(nodes, count) / count
        return self.out(join(rows, features))
