"""Attention on attention (Huang et al., 2019)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capblocks.blocks.factory import Device
from capblocks.blocks.layers import Dropout, Linear
from capblocks.ops.linear import concatenate
from capblocks.ops.shapes import check_shape


class AoABlock(nn.Module):
    r"""Gates an attention result by how relevant it is to the query that produced it.

    .. math::
        i = W^i_q q + W^i_v \hat v + b^i, \quad
        g = \sigma(W^g_q q + W^g_v \hat v + b^g), \quad
        \mathrm{AoA}(q, \hat v) = g \odot i

    The four matrices are one linear layer over :math:`[q; \hat v]`, followed by a GLU.

    Args:
        dim: Width of the query, the attended vector and the output.
        dropout: On both inputs.

    Shapes:
        query ``[..., dim]``, attended ``[..., dim]`` -> ``[..., dim]``

    Example:
        >>> AoABlock(64)(torch.randn(2, 5, 64), torch.randn(2, 5, 64)).shape
        torch.Size([2, 5, 64])
    """

    def __init__(
        self,
        dim: int,
        *,
        dropout: float = 0.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.dim = dim
        self.dropout = Dropout(dropout)
        self.linear = Linear(2 * dim, 2 * dim, device=device, dtype=dtype)

    def forward(self, query: Tensor, attended: Tensor) -> Tensor:
        check_shape("query", query, "...", self.dim)
        check_shape("attended", attended, *query.shape)
        return F.glu(self.linear(self.dropout(concatenate(query, attended))))
