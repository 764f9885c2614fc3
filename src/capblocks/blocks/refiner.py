"""The encoder of AoANet."""

import torch
from torch import Tensor, nn

from capblocks.blocks.aoa_attention import AoAAttention
from capblocks.blocks.attention import Attended
from capblocks.blocks.factory import Device, Factory
from capblocks.ops.masked import checked_features, zero_padding


class MultiHeadRefiner(nn.Module):
    r"""Refines a set of features by self-attention with AoA, with no feed-forward layer.

    .. math:: A' = \mathrm{LayerNorm}\big(A + \mathrm{AoAAttention}(A, A)\big)

    With ``norm_first`` a layer is :math:`A + \mathrm{AoAAttention}(\bar A, \bar A)` for
    :math:`\bar A = \mathrm{LayerNorm}(A)`, and one more norm ends the stack. AoANet's released code
    has six such layers.

    Args:
        dim: Width of the features.
        heads: Must divide ``dim``.
        layers: How many layers. With none, the features pass through.
        causal: Each feature sees only itself and those before it.
        norm_first: Normalise each layer's input rather than its output.
        dropout: On the attention weights and on each layer's update.
        aoa_dropout: On the AoA blocks' inputs.

    Shapes:
        features ``[B, N, dim]``, mask ``[B, N]`` -> ``[B, N, dim]``, zero at the padding,
        and on request the weights ``[B, layers, N, heads, N]``

    Example:
        >>> mask = torch.arange(36) < torch.tensor([[36], [20]])
        >>> MultiHeadRefiner(64, heads=8)(torch.randn(2, 36, 64), mask).shape
        torch.Size([2, 36, 64])
    """

    def __init__(
        self,
        dim: int,
        heads: int = 8,
        *,
        layers: int = 1,
        causal: bool = False,
        norm_first: bool = False,
        dropout: float = 0.0,
        aoa_dropout: float = 0.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if layers < 0:
            raise ValueError(f"layers must not be negative, got {layers}")
        factory = Factory(device=device, dtype=dtype)
        self.dim, self.heads, self.norm_first = dim, heads, norm_first
        self.attentions = nn.ModuleList(
            AoAAttention(
                dim, heads, causal=causal, dropout=dropout, aoa_dropout=aoa_dropout, **factory
            )
            for _ in range(layers)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(dim, **factory) for _ in range(layers))
        self.last_norm = nn.LayerNorm(dim, **factory) if norm_first and layers else nn.Identity()
        self.dropout = nn.Dropout(dropout)

    def forward(
        self, features: Tensor, mask: Tensor | None = None, *, return_weights: bool = False
    ) -> Tensor | Attended:
        x = checked_features(features, mask, self.dim)
        weights = []
        for attention, norm in zip(self.attentions, self.norms, strict=True):
            source = norm(x) if self.norm_first else x
            update = attention(source, source, mask, return_weights=return_weights)
            if return_weights:
                update, layer_weights = update
                weights.append(layer_weights)
            x = x + self.dropout(update)
            x = x if self.norm_first else norm(x)
        x = zero_padding(self.last_norm(x), mask)
        if not return_weights:
            return x
        if weights:
            return Attended(x, torch.stack(weights, 1))
        batch, size, _ = x.shape
        return Attended(x, x.new_zeros(batch, 0, size, self.heads, size))
