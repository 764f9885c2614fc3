"""Bilinear attention over regions."""

from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn

from capblocks.blocks.attention import Attended, Attention
from capblocks.blocks.factory import Device, Factory
from capblocks.ops.attention import attention_weights, merge_heads, shown, split_heads
from capblocks.ops.masked import checked_features
from capblocks.ops.shapes import check_heads, check_shape


class RegionMemory(NamedTuple):
    keys: Tensor  # [B, K, rank]
    values: Tensor  # [B, H, K, rank / H]
    mask: Tensor | None  # [B, K]


class BilinearRegionAttention(Attention[RegionMemory]):
    r"""Attention that scores each region by its second-order interaction with the query.

    With :math:`\sigma` = ReLU, region features :math:`V_k` and the query :math:`h`:

    .. math::
        \beta_k &= \mathrm{softmax}_k\Big(W'_z\, \sigma\big(W'_O
            (\sigma(W'_V V_k) \odot \sigma(W'_h h))\big)\Big) \\
        C_O &= W_O \sum_k \beta_k \big(\sigma(W_V V_k) \odot \sigma(W_h h)\big)

    :math:`W'_z` has a row for each head, and a head's weights apply to its own slice of the
    channels; one head gives the equations as written.

    Args:
        feature_dim: Width of the region features.
        query_dim: Width of the query.
        rank: Width of the bilinear pooling and of the output.
        heads: Must divide ``rank``.

    Shapes:
        query ``[B, G, query_dim]``, features ``[B, K, feature_dim]``, mask ``[B, K]``
        -> ``[B, G, rank]``, and on request the weights ``[B, G, heads, K]``

    Example:
        >>> attention = BilinearRegionAttention(128, 64, rank=32, heads=8)
        >>> attention(torch.randn(2, 5, 64), torch.randn(2, 36, 128)).shape
        torch.Size([2, 5, 32])
    """

    def __init__(
        self,
        feature_dim: int,
        query_dim: int,
        rank: int,
        heads: int = 1,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_heads("rank", rank, heads)
        factory = Factory(device=device, dtype=dtype)
        self.heads = heads
        self.regions = nn.Linear(feature_dim, 2 * rank, bias=False, **factory)  # W'V, WV
        self.query = nn.Linear(query_dim, 2 * rank, bias=False, **factory)  # W'h, Wh
        self.joint = nn.Linear(rank, rank, bias=False, **factory)  # W'O
        self.score = nn.Linear(rank, heads, bias=False, **factory)  # W'z
        self.output = nn.Linear(rank, rank, bias=False, **factory)  # WO

    def prepare(self, features: Tensor, mask: Tensor | None = None) -> RegionMemory:
        features = checked_features(features, mask, self.regions.in_features)
        keys, values = self.regions(features).relu().chunk(2, -1)
        return RegionMemory(keys.contiguous(), split_heads(values, self.heads).contiguous(), mask)

    def attend(
        self, query: Tensor, memory: RegionMemory, *, return_weights: bool = False
    ) -> Attended:
        keys, values, mask = memory
        check_shape("query", query, keys.shape[0], "G", self.query.in_features)
        probe, gate = self.query(query).relu().chunk(2, -1)
        scores = self.score(self.joint(keys[:, None] * probe[:, :, None]).relu())
        real = None if mask is None else mask[:, None, None]
        weights = attention_weights(rearrange(scores, "b g k h -> b h g k"), real)
        # The query's factor is the same for every region, so it comes out of the sum.
        pooled = merge_heads(weights @ values) * gate
        return Attended(
            self.output(pooled), shown(weights, real).transpose(1, 2) if return_weights else None
        )
