"""Transformer blocks on packed tokens. Only attention itself sees the padding."""

from collections.abc import Callable

from torch import Tensor, nn

from tgsweep.models.layers.basic import Dropout
from tgsweep.models.layers.pooling import pool_slots, probe_of, project_heads
from tgsweep.models.layers.sharing import Tokens


class _Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        nn.init.xavier_uniform_(self.qkv.weight)
        nn.init.zeros_(self.qkv.bias)
        nn.init.zeros_(self.out.bias)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.expand, self.contract = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.dropout = Dropout(dropout)

    def _attend(self, packed: Tensor, tokens: Tokens, across: bool = False) -> Tensor:
        """Applies attention. With `across`, sequences 2i and 2i + 1 attend to each other
        instead."""
        parts = tokens.unpack(self.qkv(packed)).unflatten(2, (3, self.heads, -1))
        chunk = parts.shape[-1]
        if packed.is_cuda and chunk % 8:  # a GPU's fused attention takes no other widths
            parts = nn.functional.pad(parts, (0, -chunk % 8))
        query, key, value = (part.transpose(1, 2) for part in parts.unbind(2))  # [B, H, L, chunk]
        query = swap_pairs(query) if across else query
        bias = tokens.weight.log()[:, None, None]  # a key counts once for each token it stands for
        dropout = self.dropout.p * self.training
        attended = nn.functional.scaled_dot_product_attention(
            query, key, value, bias, dropout, scale=chunk**-0.5
        )
        attended = attended[..., :chunk] if attended.shape[-1] > chunk else attended
        attended = (swap_pairs(attended) if across else attended).transpose(1, 2)
        return self.dropout(self.out(tokens.pack(attended).flatten(1)))


class PostNormBlock(_Block):
    """A transformer block with ReLU that normalises after each residual connection."""

    def forward(self, packed: Tensor, tokens: Tokens, across: bool = False) -> Tensor:
        return self._finish(packed + self._attend(packed, tokens, across))

    def first_across(self, packed: Tensor, tokens: Tokens) -> Tensor:  # [B, width]
        """Computes `forward` with `across` for only the first token of each sequence."""
        padded = tokens.unpack(packed)
        first = swap_pairs(padded[:, 0])
        weights, biases = self.qkv.weight.chunk(3), self.qkv.bias.chunk(3)
        query = nn.functional.linear(first, weights[0], biases[0]).unflatten(1, (self.heads, -1))
        # The key's bias moves all of a query's logits alike, so it drops out.
        probe = probe_of(query, weights[1])
        pooled, total = pool_slots(probe, [padded], tokens.weight > 0, self.dropout)
        value_bias = total * biases[2].view(self.heads, -1)
        attended = (project_heads(pooled, weights[2]) + value_bias).flatten(1)
        return swap_pairs(self._finish(first + self.dropout(self.out(attended))))

    def _finish(self, attended: Tensor) -> Tensor:
        normed = self.norm1(attended)
        hidden = self.dropout(self.expand(normed).relu_())
        return self.norm2(normed + self.dropout(self.contract(hidden)))


class PreNormBlock(_Block):
    """A transformer block with GELU. Given `pool`, it returns the mean of each of those
    sequences."""

    def forward(self, packed: Tensor, tokens: Tokens, pool: Tokens | None = None) -> Tensor:
        packed = packed + self._attend(self.norm1(packed), tokens)
        hidden = self.dropout(nn.functional.gelu(self.expand(self.norm2(packed))))
        mean = pool.mean if pool else None
        return add_projection(packed, hidden, self.contract, self.dropout, mean)


def add_projection(
    residual: Tensor,
    hidden: Tensor,
    projection: nn.Linear,
    dropout: Dropout,
    mean: Callable[[Tensor], Tensor] | None,
) -> Tensor:
    """Ends a feed-forward layer and takes any `mean`. Without dropout, the projection comes
    last."""
    if mean and not dropout.active:  # the projection commutes with the mean
        return mean(residual) + projection(mean(hidden))
    total = residual + dropout(projection(hidden))
    return mean(total) if mean else total


def swap_pairs(rows: Tensor) -> Tensor:
    return rows.unflatten(0, (-1, 2)).flip(1).flatten(0, 1)
