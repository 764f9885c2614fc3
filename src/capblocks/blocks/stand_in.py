"""What it takes to stand in for ``nn.MultiheadAttention``: its masks, and PyTorch's encoder."""

from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn

from capblocks.ops.shapes import check_shape


class AbsentWeight(NamedTuple):
    """All that the encoder asks of a weight before it nests a padded batch.

    It isn't a tensor, so code that would compute with it, and skip the gate, fails.
    """

    requires_grad: bool


class AbsentLayer(NamedTuple):
    weight: AbsentWeight
    bias: AbsentWeight


class MultiheadStandIn(nn.Module):
    """The attributes that PyTorch's Transformer encoder reads from its attention."""

    # Says that the projections are separate. An encoder layer then calls its attention, rather
    # than a fused kernel that knows only PyTorch's own.
    _qkv_same_embed_dim = False

    @property
    def in_proj_weight(self) -> AbsentWeight:
        return AbsentWeight(any(p.requires_grad for p in self.parameters()))

    in_proj_bias = in_proj_weight

    @property
    def out_proj(self) -> AbsentLayer:
        return AbsentLayer(self.in_proj_weight, self.in_proj_bias)


def unnest(nested: Tensor) -> tuple[Tensor, Tensor, list[int]]:
    """A nested batch as a padded one, with its ``key_padding_mask`` and its lengths."""
    lengths = [len(row) for row in nested.unbind()]
    padded = nested.to_padded_tensor(0.0)
    padding = torch.arange(padded.shape[1]) >= torch.tensor(lengths)[:, None]
    return padded, padding.to(padded.device), lengths


def nest(padded: Tensor, lengths: list[int]) -> Tensor:
    return torch.nested.as_nested_tensor([x[:n] for x, n in zip(padded, lengths, strict=True)])


def merged_masks(
    query: Tensor, keys: int, padding: Tensor | None, mask: Tensor | None, causal: bool
) -> Tensor:
    """PyTorch's masks as one additive mask, for a query ``[B, H, L, d]`` and so many keys."""
    batch, heads, length, _ = query.shape
    if mask is None and causal:
        mask = query.new_ones(length, keys, dtype=torch.bool).triu(1)
    merged = query.new_zeros(1, 1, 1, keys)
    if mask is not None and mask.ndim == 3:
        check_shape("attn_mask", mask, batch * heads, length, keys)
        merged = _add("attn_mask", merged, rearrange(mask, "(b h) l s -> b h l s", h=heads))
    elif mask is not None:
        check_shape("attn_mask", mask, length, keys)
        merged = _add("attn_mask", merged, mask)
    if padding is not None:
        merged = _add("key_padding_mask", merged, padding[..., None, None, :])
    return merged


def _add(name: str, merged: Tensor, mask: Tensor) -> Tensor:
    if mask.is_floating_point():
        return merged + mask
    if mask.dtype != torch.bool:
        raise TypeError(f"{name} must be boolean or floating, got {mask.dtype}")
    return torch.where(mask, -torch.inf, merged)
