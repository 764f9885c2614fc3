"""Multi-head attention followed by attention on attention."""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from capblocks.blocks.aoa import AoABlock
from capblocks.blocks.attention import Attended, Attention
from capblocks.blocks.factory import Device, Factory
from capblocks.blocks.layers import Linear
from capblocks.ops.attention import dot_product_attention, merge_heads, split_heads
from capblocks.ops.masked import checked_features, explicit_if_empty, zero_padding
from capblocks.ops.shapes import check_heads, check_shape


class KeyValues(NamedTuple):
    keys: Tensor  # [B, H, N, dim / H]
    values: Tensor  # [B, H, N, dim / H]
    mask: Tensor | None  # [B, N]


class AoAAttention(Attention[KeyValues]):
    r"""Multi-head attention whose output layer is an :class:`AoABlock`.

    .. math::
        \hat v = \big[\mathrm{softmax}(Q_h K_h^\top / \sqrt d)\, V_h\big]_{h=1}^H, \quad
        y = \mathrm{AoA}(q, \hat v)

    where :math:`Q` is a linear map of the queries, and :math:`K` and :math:`V` of the features.

    Args:
        dim: Width of the queries, the features and the output.
        heads: Must divide ``dim``.
        norm_query: Layer-normalise the query before projecting it, as AoANet's decoder does.
        dropout: On the attention weights.
        aoa_dropout: On the AoA block's inputs.

    Shapes:
        query ``[B, G, dim]``, features ``[B, N, dim]``, mask ``[B, N]`` -> ``[B, G, dim]``,
        and on request the weights ``[B, G, heads, N]``

    Example:
        >>> attention = AoAAttention(64, heads=8)
        >>> query, regions = torch.randn(2, 5, 64), torch.randn(2, 36, 64)
        >>> output, weights = attention(query, regions, return_weights=True)
        >>> output.shape, weights.shape
        (torch.Size([2, 5, 64]), torch.Size([2, 5, 8, 36]))
    """

    def __init__(
        self,
        dim: int,
        heads: int,
        *,
        norm_query: bool = False,
        dropout: float = 0.0,
        aoa_dropout: float = 0.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_heads("dim", dim, heads)
        factory = Factory(device=device, dtype=dtype)
        self.dim, self.heads, self.dropout = dim, heads, dropout
        self.query_norm = nn.LayerNorm(dim, **factory) if norm_query else nn.Identity()
        self.query = Linear(dim, dim, **factory)
        self.key_value = Linear(dim, 2 * dim, **factory)
        self.aoa = AoABlock(dim, dropout=aoa_dropout, **factory)

    def prepare(self, features: Tensor, mask: Tensor | None = None) -> KeyValues:
        projected = self.key_value(checked_features(features, mask, self.dim))
        keys, values = (split_heads(x, self.heads).contiguous() for x in projected.chunk(2, -1))
        return KeyValues(keys, values, explicit_if_empty(mask, features))

    def attend(self, query: Tensor, memory: KeyValues, *, return_weights: bool = False) -> Attended:
        check_shape("query", query, memory.keys.shape[0], "G", self.dim)
        attended, weights = dot_product_attention(
            split_heads(self.query(self.query_norm(query)), self.heads),
            *memory,
            dropout_p=self.dropout if self.training else 0.0,
            need_weights=return_weights,
        )
        output = self.aoa(query, merge_heads(attended))
        if memory.mask is not None:
            output = zero_padding(output, memory.mask.any(-1, keepdim=True))
        return Attended(output, cast(Tensor, weights).transpose(1, 2) if return_weights else None)
