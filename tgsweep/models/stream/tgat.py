"""TGAT (Xu et al., 2020)."""

from torch import Tensor

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History
from tgsweep.models.configs import AttentionConfig
from tgsweep.models.layers.attention import GraphAttention
from tgsweep.models.layers.sharing import distinct
from tgsweep.models.stream.base import EmbeddingModel


class TGAT(EmbeddingModel):
    """A model that attends to a node's neighbours, and to theirs at the time of each contact."""

    def __init__(self, config: AttentionConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph)
        self.attention = GraphAttention(config, graph, graph.node_features)
        self.floats_per_pair = self.attention.floats_per_embedding

    def embed(self, past: History, nodes: Tensor, time: Tensor, is_source: Tensor) -> Tensor:
        def features(_: History, asked: Tensor) -> tuple[Tensor, Tensor]:
            needed, row = distinct(asked, self.graph.nodes + 1, fixed_shapes=True)  # no sorting
            return past.node_features(needed), row

        return self.attention(past, nodes, time, features, self.time)
