"""Temporal graph attention, as DyGLib computes it."""

import torch
from torch import Tensor, nn

from tgsweep.models.layers.basic import narrowed_linear


class TemporalAttention(nn.Module):
    """One layer: a node attends to its neighbour slots, then merges with its base vector."""

    def __init__(
        self,
        width: int,
        time_width: int,
        edge_features: int,
        edge_width: int,
        heads: int,
        dropout: float,
    ) -> None:
        super().__init__()
        inner = width + time_width
        self.heads = heads
        self.slot_widths = [width, edge_features, time_width]
        self.query = nn.Linear(inner, inner, bias=False)
        self.key = narrowed_linear(inner + edge_features, inner, inner + edge_width, bias=False)
        self.value = narrowed_linear(inner + edge_features, inner, inner + edge_width, bias=False)
        self.out = nn.Linear(inner, inner)
        self.norm = nn.LayerNorm(inner)
        self.dropout = nn.Dropout(dropout)
        self.merge = nn.Sequential(
            nn.Linear(inner + width, width), nn.ReLU(inplace=True), nn.Linear(width, width)
        )

    def forward(
        self,
        own: Tensor,  # [M, width], from the layer below
        base: Tensor,  # [M, width]
        now: Tensor,  # [time_width], the encoding of age 0
        slots: tuple[Tensor, Tensor, Tensor],  # [M, K, ·]: neighbour, edge features, age
        valid: Tensor,  # [M, K]
    ) -> Tensor:  # [M, width]
        rows, width = own.shape
        own_weight, time_weight = self.query.weight.split([width, len(now)], 1)
        query = nn.functional.linear(own, own_weight, time_weight @ now).view(rows, self.heads, -1)
        chunk = query.shape[-1]
        # No slot is ever projected: q·(W c) = (Wᵀq)·c, and Σ a (W c) = W (Σ a c).
        key_weight = self.key.weight.view(self.heads, chunk, -1) * chunk**-0.5
        probe = (query.transpose(0, 1) @ key_weight).transpose(0, 1)  # [M, H, slot width]
        pairs = zip(probe.split(self.slot_widths, -1), slots, strict=True)
        first, *others = (part @ slot.mT for part, slot in pairs if slot.shape[-1])
        # Not -inf: a node without neighbours attends evenly to its padding.
        logits = sum(others, first).where(valid[:, None], -1e10)  # [M, H, K]
        attention = self.dropout(logits.softmax(-1))
        pooled = torch.cat([attention @ slot for slot in slots if slot.shape[-1]], -1)
        value_weight = self.value.weight.view(self.heads, chunk, -1)
        attended = (pooled.transpose(0, 1) @ value_weight.mT).transpose(0, 1).reshape(rows, -1)
        residual = torch.cat([own, now.expand(rows, -1)], 1)
        normed = self.norm(self.dropout(self.out(attended)) + residual)
        return self.merge(torch.cat([normed, base], 1))
