"""TPNet (Lu et al., 2024), as its authors' code computes it.

That code's quirks are kept: an empty contact slot is not masked, but counts as a contact with a
padding node; and walks age up to the latest observed event, not to the query. Departures: the
projections' width does not follow the number of events, which includes the test split's; and by
default the decay rate is relative to the training period.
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
    versioned = True

    def __init__(self, config: TPNetConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph)
        width, lengths = self.width, config.walk_length + 1
        products = (2 * lengths) ** 2
        relative = config.position_width or products
        self.sampler = NeighborSampler(config, graph)
        self.projections = WalkProjections(graph, config.walk_length, config.projection_width)
        self.relate = nn.Sequential(
            nn.Linear(products, 4 * relative), nn.ReLU(), nn.Linear(4 * relative, relative)
        )
        # An MLP on a contact, its first layer split by whether the pair matters.
        described = graph.node_features + config.time_width + graph.edge_features
        fan_in = width + config.time_width + self.edge_width + 2 * relative
        self.from_contact = narrowed_linear(described, 2 * width, fan_in)
        self.from_pair = narrowed_linear(2 * relative, 2 * width, fan_in, bias=False)
        self.project = nn.Linear(2 * width, width)
        layers = (MixerLayer(config.neighbors, width, config.dropout) for _ in range(config.layers))
        self.layers = nn.ModuleList(layers)
        # The head's first layer has a third part, and is initialised as a whole.
        fan_in = 2 * width + relative
        self.head_source = narrowed_linear(width, width, fan_in)
        self.head_destination = narrowed_linear(width, width, fan_in, bias=False)
        self.head_pair = narrowed_linear(relative, width, fan_in, bias=False)
        per_contact = (20 * config.layers + 6) * width + 4 * lengths * config.projection_width
        self.floats_per_pair = 2 * config.neighbors * (per_contact + 2 * products + 20 * relative)

    def fit(self, training: Revealed) -> None:
        if self.config.decay_rate is None:
            duration = int(training.time[-1] - training.time[0])
            self.projections.rate.fill_(self.config.decay / max(duration, self.graph.step))
        else:
            self.projections.rate.fill_(self.config.decay_rate / self.graph.ticks_per_unit)

    def reset(self) -> None:
        self.projections.reset()

    def observe(self, events: Revealed) -> None:
        self.projections.observe(events)

    def observe_versioned(self, events: Revealed | None) -> None:
        self.projections.observe_versioned(events)

    def embed_pairs(self, past: History, ends: Tensor, time: Tensor, pairs: Tensor) -> Tensor:
        recent = self.sampler(past, ends)  # [Q, 1 + C, K]
        contacts, walks = self._walks(past, recent.node), self._walks(past, ends[..., None])
        log_age = self.graph.elapsed(time[:, None, None], recent.time).log1p()
        ages = torch.addcmul(self.time.bias, log_age[..., None], self.time.weight).cos()
        described = join(past.node_features(recent.node), ages, recent.features).flatten(0, 1)
        own, other = pairs.flatten(), pairs.flip(1).flatten()
        to_own = take(self._relative(contacts, walks), pairs)  # [P, 2, K, position_width]
        to_other = self._relative(take(contacts, own), take(walks, other)).view_as(to_own)
        # Either endpoint's contacts are related first to the source, and then to the destination.
        sides = join(to_own[:, 0], to_other[:, 0]), join(to_other[:, 1], to_own[:, 1])
        hidden = self.from_pair(torch.stack(sides, 1).flatten(0, 1))  # [2P, K, 2 * width]
        rows = self.project((hidden + take(self.from_contact(described), own)).relu_())
        for layer in self.layers:
            rows = layer(rows, pool=layer is self.layers[-1])
        return rows

    def head_input(self, past: History, ends: Tensor, time: Tensor, pairs: Tensor) -> Tensor:
        source, destination = take(self._walks(past, ends[..., None]), pairs).unbind(1)
        pair = self.head_pair(self._relative(source, destination)[:, 0])
        return super().head_input(past, ends, time, pairs) + pair

    def _walks(self, past: History, nodes: Tensor) -> Tensor:
        """Reads [Q, 1 + C, K] nodes as [ends, K, lengths, D]."""
        return self.projections.read(past, nodes).flatten(0, 1)

    def _relative(self, nodes: Tensor, anchor: Tensor) -> Tensor:
        """Encodes [M, K, lengths, D] against [M, 1, lengths, D], as [M, K, position_width], from
        the inner products among both nodes' vectors."""
        own = nodes @ nodes.mT
        across = (nodes.flatten(1, 2) @ anchor[:, 0].mT).view_as(own)
        lower = join(across.mT, (anchor @ anchor.mT).expand_as(own))
        products = torch.cat([join(own, across), lower], 2).flatten(2)
        # These estimate weighted counts of walks, so a negative one is the projection's noise.
        return self.relate(products.relu_().log1p_())
