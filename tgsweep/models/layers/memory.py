"""Per-node recurrent state with one pending message each."""

import torch
from torch import Tensor, nn

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.tensors import take
from tgsweep.models.layers.basic import narrowed_linear


class GatedMemory(nn.Module):
    """A message waits until its node is read, so that the GRU which digests it gets a gradient.

    A message is [own state; partner's state; encoded age; edge features]. Its first part is also
    the node's stored state, so one table holds both.
    """

    messages: Tensor  # [N + 1, message width]
    pending: Tensor  # [N + 1]; False until a node's first event
    updated: Tensor  # [N + 1], the tick of each message

    def __init__(self, graph: GraphInfo, width: int, time_width: int) -> None:
        super().__init__()
        self.width = width
        self.origin = graph.origin
        message_width = 2 * width + time_width + graph.edge_features
        self.from_message = narrowed_linear(message_width, 3 * width, fan_in=width)
        self.from_state = nn.Linear(width, 3 * width)
        self.register_buffer("messages", torch.zeros(graph.nodes + 1, message_width))
        self.register_buffer("pending", torch.zeros(graph.nodes + 1, dtype=torch.bool))
        self.register_buffer("updated", torch.full((graph.nodes + 1,), graph.origin))

    def reset(self) -> None:
        self.messages.zero_()
        self.pending.zero_()
        self.updated.fill_(self.origin)

    def read(self, nodes: Tensor) -> Tensor:  # [M] -> [M, width]
        """The state that each node would have after its pending message."""
        message = take(self.messages, nodes)
        state = torch.gru_cell(
            message,
            message[:, : self.width].contiguous(),
            self.from_message.weight,
            self.from_state.weight,
            self.from_message.bias,
            self.from_state.bias,
        )
        return state * take(self.pending, nodes)[:, None]

    def write(self, nodes: Tensor, messages: Tensor, time: Tensor) -> None:
        """A node may repeat only with the same message."""
        self.messages.index_copy_(0, nodes, messages)
        self.pending.index_fill_(0, nodes, True)
        self.updated.index_copy_(0, nodes, time)
