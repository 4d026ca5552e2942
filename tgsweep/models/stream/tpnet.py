"""TPNet (Lu et al., 2024), written from the paper and not compared with its authors' outputs.

Departures: the decay rate is relative to the training period; the projections' width is a
parameter; a pair's features leave out the block of inner products that mirrors another; and an
empty contact slot holds a learned vector.
"""

import torch
from torch import Tensor, nn

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History
from tgsweep.graph.queries import Revealed
from tgsweep.graph.tensors import take
from tgsweep.models.layers.basic import join, narrowed_linear
from tgsweep.models.layers.neighbors import NeighborSampler
from tgsweep.models.layers.projections import WalkProjections
from tgsweep.models.stream.base import PairModel
from tgsweep.models.stream.graphmixer import MixerLayer
from tgsweep.models.stream.tpnet_config import TPNetConfig


class TPNet(PairModel):
    """An MLP-Mixer over each endpoint's contacts, described by the walks they share with both."""

    config: TPNetConfig

    def __init__(self, config: TPNetConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph)
        width, relative, lengths = self.width, config.position_width, config.walk_length + 1
        self.sampler = NeighborSampler(config, graph)
        self.projections = WalkProjections(graph, config.walk_length, config.projection_width)
        # GELU, as in the mixer: with a ReLU for every contact, rounding soon changes the training.
        products = nn.Linear(3 * lengths**2, relative)
        self.relate = nn.Sequential(products, nn.GELU(), nn.Linear(relative, relative))
        # An MLP on a contact, its first layer split by whether the other endpoint matters.
        own = graph.node_features + graph.edge_features + config.time_width + relative
        fan_in = width + self.edge_width + config.time_width + 2 * relative
        self.from_own = narrowed_linear(own, width, fan_in)
        self.from_other = narrowed_linear(relative, width, fan_in, bias=False)
        self.project = nn.Sequential(nn.GELU(), nn.Linear(width, width))
        # Zeros would have no variance, and the mixer's norms would then magnify their rounding.
        self.padding = nn.Parameter(torch.randn(config.neighbors, width) * width**-0.5)
        layers = (MixerLayer(config.neighbors, width, config.dropout) for _ in range(config.layers))
        self.layers = nn.ModuleList(layers)
        self.head_pair = narrowed_linear(relative, width, 2 * width + relative, bias=False)
        per_contact = (20 * config.layers + 4) * width + 3 * lengths * config.projection_width
        self.floats_per_pair = 2 * config.neighbors * (per_contact + 6 * relative)

    def fit(self, training: Revealed) -> None:
        duration = int(training.time[-1] - training.time[0])
        self.projections.rate.fill_(self.config.decay / max(duration, self.graph.step))

    def reset(self) -> None:
        self.projections.reset()

    def observe(self, events: Revealed) -> None:
        self.projections.observe(events)

    def embed_pairs(self, past: History, ends: Tensor, time: Tensor, pairs: Tensor) -> Tensor:
        recent = self.sampler(past, ends)  # [Q, 1 + C, K]
        contacts, walks = self._walks(past, recent.node), self._walks(past, ends[..., None])
        ages = self.time(time[:, None, None], recent.time)
        described = join(past.node_features(recent.node), recent.features, ages)
        alone = self.from_own(join(described.flatten(0, 1), self._relative(contacts, walks)))
        own, other = pairs.flatten(), pairs.flip(1).flatten()
        across = self._relative(take(contacts, own), take(walks, other))
        rows = self.project(take(alone, own) + self.from_other(across))  # [2P, K, width]
        rows = rows.where(take(recent.valid.flatten(0, 1), own)[..., None], self.padding)
        for layer in self.layers:
            rows = layer(rows, pool=layer is self.layers[-1])
        return rows

    def head_input(self, past: History, ends: Tensor, time: Tensor, pairs: Tensor) -> Tensor:
        source, destination = take(self._walks(past, ends[..., None]), pairs).unbind(1)
        pair = self.head_pair(self._relative(source, destination)[:, 0])
        return super().head_input(past, ends, time, pairs) + pair

    def _walks(self, past: History, nodes: Tensor) -> Tensor:
        """Reads [Q, 1 + C, K] nodes as [ends, K, lengths, D]. Frozen history stops their decay."""
        return self.projections.read(nodes, past.until[:, None, None]).flatten(0, 1)

    def _relative(self, nodes: Tensor, anchor: Tensor) -> Tensor:
        """Encodes [M, K, lengths, D] against [M, 1, lengths, D], as [M, K, position_width]."""
        own = nodes @ nodes.mT
        across = (nodes.flatten(1, 2) @ anchor[:, 0].mT).view_as(own)
        products = torch.cat([own, across, (anchor @ anchor.mT).expand_as(own)], -1).flatten(2)
        # These estimate weighted counts of walks, so a negative one is the projection's noise.
        return self.relate(products.relu_().log1p_())
