"""Per-node recurrent state with one pending message each."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History
from tgsweep.graph.tensors import take
from tgsweep.models.layers.basic import narrowed_linear


class Memory(nn.Module):
    """Node memory, updated only where it is read: a message waits until then, which also gives the
    recurrent cell a gradient.

    A message is [own state; partner's state; encoded age; edge features]. Its first part is also
    the node's stored state, so one table holds both. The cell is a GRU if `gated`, else a tanh RNN.
    """

    messages: Tensor  # [N + 1, message width]
    pending: Tensor  # [N + 1]; False until a node's first event
    updated: Tensor  # [N + 1], the tick of each message

    def __init__(self, graph: GraphInfo, width: int, time_width: int, gated: bool) -> None:
        super().__init__()
        self.width, self.gated, self.origin = width, gated, graph.origin
        message_width = 2 * width + time_width + graph.edge_features
        outputs = width * (3 if gated else 1)
        self.from_message = narrowed_linear(message_width, outputs, fan_in=width)
        self.from_state = nn.Linear(width, outputs)
        self.register_buffer("messages", torch.zeros(graph.nodes + 1, message_width))
        self.register_buffer("pending", torch.zeros(graph.nodes + 1, dtype=torch.bool))
        self.register_buffer("updated", torch.full((graph.nodes + 1,), graph.origin))

    def reset(self) -> None:
        self.messages.zero_()
        self.pending.zero_()
        self.updated.fill_(self.origin)

    @property
    def size(self) -> int:
        return len(self.pending)

    def rows(self, past: History, nodes: Tensor) -> Tensor:
        """Returns the rows to read. Here a node has one, and in `MemoryVersions` several."""
        return nodes

    def nodes_of(self, rows: Tensor) -> Tensor:
        return rows

    def read(self, nodes: Tensor) -> Tensor:  # [M] -> [M, width]
        """Returns the state that each node would have after its pending message."""
        message, (weight, bias, cell) = take(self.messages, nodes), self.cell()
        return (
            cell(linear(message, weight, bias).float(), message)
            * take(self.pending, nodes)[:, None]
        )

    def cell(self) -> tuple[Tensor, Tensor, Callable[[Tensor, Tensor], Tensor]]:
        """Returns the weight and bias that project a message, and the function from that
        projection and the message, or its beginning, to the new state."""
        width = self.width
        # Wherever the two products are simply added, the state's folds into the message's.
        added = 2 * width if self.gated else width
        rows = len(self.from_state.weight) - added
        weight, apart = self.from_state.weight.split([added, rows])
        bias, apart_bias = self.from_state.bias.split([added, rows])

        def new_state(summed: Tensor, message: Tensor) -> Tensor:
            if not self.gated:
                return summed.tanh()
            gates, fresh = summed.split([added, rows], 1)
            (reset, keep), old = gates.sigmoid().chunk(2, 1), message[:, :width]
            return fresh.addcmul(reset, linear(old, apart, apart_bias)).tanh().lerp(old, keep)

        folded = pad(weight, (0, self.messages.shape[1] - width, 0, rows))
        bias = self.from_message.bias + pad(bias, (0, rows))
        return self.from_message.weight + folded, bias, new_state

    def write(self, nodes: Tensor, messages: Tensor, time: Tensor) -> None:
        """Stores the nodes' pending messages. A node may repeat only with the same message."""
        self.messages.index_copy_(0, nodes, messages)
        self.pending.index_fill_(0, nodes, True)
        self.updated.index_copy_(0, nodes, time)
