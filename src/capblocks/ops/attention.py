"""Scaled dot-product attention over heads."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from capblocks.tuned.conditions import fuses_attention, is_eager
from capblocks.tuned.sharing import shared


def split_heads(x: Tensor, heads: int) -> Tensor:
    """Give each head its slice of the channels: ``[..., N, H·d] -> [..., H, N, d]``."""
    return rearrange(x, "... n (heads d) -> ... heads n d", heads=heads)


def merge_heads(x: Tensor) -> Tensor:
    """Put the heads side by side again: ``[..., H, N, d] -> [..., N, H·d]``."""
    return rearrange(x, "... heads n d -> ... n (heads d)")


def kept_heads(x: Tensor, heads: int) -> Tensor:
    """:func:`split_heads`, for keys or values that many steps will read."""
    return split_heads(x, heads) if fuses_attention(x) else split_heads(x, heads).contiguous()


def score_bias(mask: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """What to add to the scores to hide keys, and which rows have a key to see.

    ``mask`` is True for a visible key, or is additive already. The fused kernels differ on a row
    that hides every key, so such a row hides none, and its result must be multiplied by zero.
    Shapes: ``[..., N] -> [..., N], [..., 1]``.
    """
    if mask.is_floating_point():
        bias = mask.to(dtype)
        occupied = (bias != -torch.inf).any(-1, keepdim=True)
        return torch.where(occupied, bias, 0), occupied
    return shared(_boolean_bias, mask, dtype) if is_eager(mask) else _boolean_bias(mask, dtype)


def _boolean_bias(mask: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    occupied = mask.any(-1, keepdim=True)
    return torch.zeros_like(mask, dtype=dtype).masked_fill_(mask != occupied, -torch.inf), occupied


def biased_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    occupied: Tensor | None = None,
    *,
    causal: bool = False,
    dropout_p: float = 0.0,
    need_weights: bool = False,
    as_pytorch: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """softmax(q·kᵀ/√d + bias)·v, and the weights if needed; zero in rows that aren't ``occupied``.

    ``as_pytorch`` follows ``nn.MultiheadAttention``: it gives the weights after dropout, and
    otherwise fuses on any device. ``causal`` is for the fused kernel alone, with no bias.

    Shapes: query ``[B, H, Q, d]``, key and value ``[B, H, N, d]``, and a bias that broadcasts to
    the weights -> ``[B, H, Q, d]``, ``[B, H, Q, N]``.
    """
    if not need_weights and (as_pytorch or fuses_attention(query)):
        attended = F.scaled_dot_product_attention(query, key, value, bias, dropout_p, causal)
        return attended if occupied is None else attended * occupied, None
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    weights = (scores if bias is None else scores + bias).softmax(-1)
    weights = weights if occupied is None else weights * occupied
    dropped = F.dropout(weights, dropout_p) if dropout_p else weights
    return dropped @ value, (dropped if as_pytorch else weights) if need_weights else None


def attention_weights(
    scores: Tensor, mask: Tensor | None, normalize: Callable[..., Tensor] = torch.softmax
) -> Tensor:
    """Over the last axis, for scores that are finite at the padding too.

    A row with nothing real gets weights like any other, so the values under it must be zero.
    """
    return normalize(scores if mask is None else scores + score_bias(mask, scores.dtype)[0], -1)


def shown(weights: Tensor, mask: Tensor | None) -> Tensor:
    """Weights as a block returns them, with zeros in a row that has nothing real."""
    return weights if mask is None else weights * mask
