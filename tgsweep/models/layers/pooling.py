"""Attention of one query over a few slots, without projecting any slot.

Since q·(W c) = (Wᵀq)·c and Σ a (W c) = W (Σ a c), the key's weights move onto the query, and the
value's onto the pooled slots.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tgsweep.models.layers.basic import Dropout, join


def probe_of(query: Tensor, key_weight: Tensor) -> Tensor:
    """Folds the key weights [H * chunk, W] into the queries [M, H, chunk], giving [M, H, W]."""
    _, heads, chunk = query.shape
    probe = query.transpose(0, 1) @ (key_weight.view(heads, chunk, -1) * chunk**-0.5)
    return probe.transpose(0, 1)


def pool_slots(
    probe: Tensor,  # [M or 1, H, slot width]
    slots: Sequence[Tensor],  # [M, K, ·] parts of each slot
    valid: Tensor,  # [M, K]
    dropout: Dropout,
) -> tuple[Tensor, Tensor]:
    """Returns the pooled slots [M, H, slot width], and the attention that dropout left [M, H,
    1]."""
    probe = probe.float().expand(len(valid), -1, -1)
    kept = dropout(probe.new_ones(*probe.shape[:2], valid.shape[1]))
    present = (slot.float() for slot in slots if slot.shape[-1])
    with torch.autocast(probe.device.type, enabled=False):  # which its gradient would not follow
        return _Pool.apply(probe, valid[:, None], kept, *present)


def project_heads(pooled: Tensor, weight: Tensor) -> Tensor:  # [M, H, W] -> [M, H, chunk]
    _, heads, width = pooled.shape
    return (pooled.transpose(0, 1) @ weight.view(heads, -1, width).mT).transpose(0, 1)


class _Pool(torch.autograd.Function):
    """Attention pooling that writes the slots' gradient once. They are by far the largest tensors,
    and as they are both keys and values, autograd would write it twice and add the two."""

    @staticmethod
    def forward(ctx: Any, probe: Tensor, valid: Tensor, kept: Tensor, *slots: Tensor) -> Any:
        # Not -inf: a node without neighbours attends evenly to its padding.
        softmax = _match(probe, slots).where(valid, -1e10).softmax(-1)
        attention = softmax * kept
        ctx.save_for_backward(probe, valid, softmax, attention, *slots)
        return join(*(attention @ slot for slot in slots)), attention.sum(-1, keepdim=True)

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> Any:
        (probe, valid, softmax, attention, *slots), (by_pooled, by_total) = ctx.saved_tensors, outer
        weighted = (_match(by_pooled, slots) + by_total) * attention
        by_logits = (weighted - softmax * weighted.sum(-1, keepdim=True)) * valid
        factors = torch.cat([attention, by_logits], 1).mT  # [M, K, 2H]
        wanted = ctx.needs_input_grad[3:]
        parts = zip(_split(by_pooled, slots), _split(probe, slots), wanted, strict=True)
        by_slots = (factors @ torch.cat(pair, 1) if needed else None for *pair, needed in parts)
        return join(*(by_logits @ slot for slot in slots)), None, None, *by_slots


def _split(vectors: Tensor, slots: Sequence[Tensor]) -> Sequence[Tensor]:
    return vectors.split([slot.shape[-1] for slot in slots], -1)


def _match(vectors: Tensor, slots: Sequence[Tensor]) -> Tensor:  # [M, H, W] -> [M, H, K]
    parts = _split(vectors, slots)
    first, *others = (part @ slot.mT for part, slot in zip(parts, slots, strict=True))
    return sum(others, first)
