"""Interaction among the visual candidates, and between them and the sentence."""

import torch
from einops import repeat
from torch import Tensor, nn

from capblocks.blocks.attention import Attended
from capblocks.blocks.factory import Device, Factory
from capblocks.ops.attention import biased_attention, merge_heads, score_bias, shown, split_heads
from capblocks.ops.masked import checked_candidates, zero_padding
from capblocks.ops.shapes import check_heads


class CoAttention(nn.Module):
    r"""Self-attention over each query's candidates, then a Hadamard product with that query.

    .. math::
        C' = \mathrm{LayerNorm}\big(C + \mathrm{MultiHead}(C, C, C)\big), \quad
        C''_k = C'_k \odot (W h + b)

    The paper names these two operations and gives no equations; this is our reading.
    :math:`b` starts at one, so the product starts near the identity.

    Args:
        dim: Width of the candidates.
        query_dim: Width of the query.
        heads: Must divide ``dim``.
        self_attention: Include the first equation.
        hadamard: Include the second.

    Shapes:
        query ``[B, G, query_dim]``, candidates ``[B, G, N, dim]``, mask ``[B, N]``
        -> ``[B, G, N, dim]``, zero at the padding, and on request the weights
        ``[B, G, heads, N, N]`` (``None`` without self-attention)

    Example:
        >>> CoAttention(32, 64, heads=2)(torch.randn(2, 5, 64), torch.randn(2, 5, 37, 32)).shape
        torch.Size([2, 5, 37, 32])
    """

    def __init__(
        self,
        dim: int,
        query_dim: int,
        heads: int = 1,
        *,
        self_attention: bool = True,
        hadamard: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_heads("dim", dim, heads)
        factory = Factory(device=device, dtype=dtype)
        self.dim, self.query_dim, self.heads = dim, query_dim, heads
        self.self_attention, self.hadamard = self_attention, hadamard
        if self_attention:
            self.query_key_value = nn.Linear(dim, 3 * dim, **factory)
            self.output = nn.Linear(dim, dim, **factory)
            self.norm = nn.LayerNorm(dim, **factory)
        if hadamard:
            self.gate = nn.Linear(query_dim, dim, **factory)
            nn.init.ones_(self.gate.bias)

    def forward(
        self,
        query: Tensor,
        candidates: Tensor,
        mask: Tensor | None = None,
        *,
        return_weights: bool = False,
    ) -> Tensor | Attended:
        x = checked_candidates(query, candidates, mask, self.query_dim, self.dim)
        weights = None
        if self.self_attention:
            x, weights = self._among_candidates(x, mask, return_weights)
        if self.hadamard:
            x = x * self.gate(query)[:, :, None]
        return Attended(x, weights) if return_weights else x

    def _among_candidates(self, x: Tensor, mask: Tensor | None, return_weights: bool) -> Attended:
        groups, projected = x.shape[:2], self.query_key_value(x)
        q, k, v = (split_heads(part, self.heads) for part in projected.flatten(0, 1).chunk(3, -1))
        bias = None
        if mask is not None:
            bias = repeat(score_bias(mask, q.dtype)[0], "b n -> (b g) 1 1 n", g=groups[1])
        attended, weights = biased_attention(q, k, v, bias, need_weights=return_weights)
        x = self.norm(x + self.output(merge_heads(attended)).unflatten(0, groups))
        x = zero_padding(x, None if mask is None else mask[:, None])
        real = None if mask is None else mask[:, None, None, None]
        return Attended(x, None if weights is None else shown(weights.unflatten(0, groups), real))
