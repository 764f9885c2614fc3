"""Scaled dot-product attention over heads."""

import torch
import torch.nn.functional as F
from torch import Tensor

from capblocks.ops.dropout import dropout
from capblocks.ops.masked import masked_softmax


def split_heads(x: Tensor, heads: int) -> Tensor:
    """Give each head its slice of the channels: ``[..., N, H·d] -> [..., H, N, d]``."""
    return x.unflatten(-1, (heads, -1)).transpose(-3, -2)


def merge_heads(x: Tensor) -> Tensor:
    """Put the heads side by side again: ``[..., H, N, d] -> [..., N, H·d]``."""
    return x.transpose(-3, -2).flatten(-2)


def dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    *,
    dropout_p: float = 0.0,
    need_weights: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """softmax(q·kᵀ/√d)·v, and the weights before dropout if they are needed.

    Shapes: query ``[B, H, Q, d]``, key and value ``[B, H, N, d]``, mask ``[B, N]``
    -> ``[B, H, Q, d]``, ``[B, H, Q, N]``.
    """
    mask = None if mask is None else mask[:, None, None]
    # For sets this small, PyTorch's fused CPU kernel is slower than two matrix products.
    if need_weights or query.is_cpu:
        weights = masked_softmax((query @ key.mT) * query.shape[-1] ** -0.5, mask)
        return dropout(weights, dropout_p) @ value, weights
    if mask is None:
        return F.scaled_dot_product_attention(query, key, value, dropout_p=dropout_p), None
    # The fused kernels differ on a row with nothing real, so none of them is shown one.
    empty = ~mask.any(-1, keepdim=True)
    attended = F.scaled_dot_product_attention(query, key, value, mask | empty, dropout_p)
    return torch.where(empty, 0, attended), None
