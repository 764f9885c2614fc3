"""Multi-head attention followed by attention on attention."""

from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn

from capblocks.blocks.aoa import AoABlock
from capblocks.blocks.attention import Attended, Attention
from capblocks.blocks.factory import Device, Factory
from capblocks.ops.attention import (
    biased_attention,
    kept_heads,
    merge_heads,
    score_bias,
    split_heads,
)
from capblocks.ops.masked import checked_features, explicit_if_empty
from capblocks.ops.shapes import check_heads, check_shape


class KeyValues(NamedTuple):
    keys: Tensor  # [B, H, N, dim / H]
    values: Tensor  # [B, H, N, dim / H]
    bias: Tensor | None  # [B, 1, 1, N], added to the scores; [B, 1, N, N] if causal
    occupied: Tensor | None  # [B, 1, 1], False where nothing is real; [B, N, 1] if causal


class AoAAttention(Attention[KeyValues]):
    r"""Multi-head attention whose output layer is an :class:`AoABlock`.

    .. math::
        \hat v = \big[\mathrm{softmax}(Q_h K_h^\top / \sqrt d)\, V_h\big]_{h=1}^H, \quad
        y = \mathrm{AoA}(q, \hat v)

    where :math:`Q` is a linear map of the queries, and :math:`K` and :math:`V` of the features.

    Args:
        dim: Width of the queries, the features and the output.
        heads: Must divide ``dim``.
        causal: There is a query for each feature, and it sees no feature after its own.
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
        heads: int = 8,
        *,
        causal: bool = False,
        norm_query: bool = False,
        dropout: float = 0.0,
        aoa_dropout: float = 0.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_heads("dim", dim, heads)
        factory = Factory(device=device, dtype=dtype)
        self.dim, self.heads, self.causal, self.dropout = dim, heads, causal, dropout
        self.query_norm = nn.LayerNorm(dim, **factory) if norm_query else nn.Identity()
        self.query = nn.Linear(dim, dim, **factory)
        self.key_value = nn.Linear(dim, 2 * dim, **factory)
        self.aoa = AoABlock(dim, dropout=aoa_dropout, **factory)

    def prepare(self, features: Tensor, mask: Tensor | None = None) -> KeyValues:
        projected = self.key_value(checked_features(features, mask, self.dim))
        keys, values = (kept_heads(x, self.heads) for x in projected.chunk(2, -1))
        if (visible := self._visible(features, mask)) is None:
            return KeyValues(keys, values, None, None)
        bias, occupied = score_bias(visible, keys.dtype)
        return KeyValues(keys, values, bias[:, None], occupied)

    def attend(self, query: Tensor, memory: KeyValues, *, return_weights: bool = False) -> Attended:
        keys, values, bias, occupied = memory
        check_shape("query", query, keys.shape[0], keys.shape[2] if self.causal else "G", self.dim)
        attended, weights = biased_attention(
            split_heads(self.query(self.query_norm(query)), self.heads),
            keys,
            values,
            bias,
            dropout_p=self.dropout if self.training else 0.0,
            need_weights=return_weights,
        )
        output = self.aoa(query, merge_heads(attended))
        if weights is not None:
            weights = rearrange(weights, "b heads g n -> b g heads n")
        if occupied is None:
            return Attended(output, weights)
        return Attended(
            output * occupied, None if weights is None else weights * occupied[..., None]
        )

    def _visible(self, features: Tensor, mask: Tensor | None) -> Tensor | None:
        """Which features each query sees: ``[B, 1 or N, N]``, or None for all of them."""
        if not self.causal:
            mask = explicit_if_empty(mask, features)
            return None if mask is None else mask[:, None]
        batch, size, _ = features.shape
        earlier = features.new_ones(batch, size, size, dtype=torch.bool).tril()
        return earlier if mask is None else earlier & mask[:, None]
