"""Attention on attention (Huang et al., 2019)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capblocks.blocks.factory import Device
from capblocks.ops.shapes import check_shape


class AoABlock(nn.Module):
    r"""Gates an attention result by how relevant it is to the query that produced it.

    .. math::
        i = W^i_q q + W^i_v \hat v + b^i, \quad
        g = \sigma(W^g_q q + W^g_v \hat v + b^g), \quad
        \mathrm{AoA}(q, \hat v) = g \odot i

    The four matrices are one linear layer over :math:`[q; \hat v]`, followed by a GLU.

    Args:
        dim: Width of the query and the output.
        attended_dim: Width of the attended vector, if it isn't ``dim``.
        bias: Include :math:`b^i` and :math:`b^g`.
        dropout: On both inputs.

    Shapes:
        query ``[..., dim]``, attended ``[..., attended_dim]`` -> ``[..., dim]``

    Example:
        >>> AoABlock(64)(torch.randn(2, 5, 64), torch.randn(2, 5, 64)).shape
        torch.Size([2, 5, 64])
    """

    def __init__(
        self,
        dim: int,
        attended_dim: int | None = None,
        *,
        bias: bool = True,
        dropout: float = 0.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.dim, self.attended_dim = dim, dim if attended_dim is None else attended_dim
        self.dropout = nn.Dropout(dropout)
        self.linear = nn.Linear(dim + self.attended_dim, 2 * dim, bias, device, dtype)

    def forward(self, query: Tensor, attended: Tensor) -> Tensor:
        check_shape("query", query, "...", self.dim)
        check_shape("attended", attended, *query.shape[:-1], self.attended_dim)
        return F.glu(self.linear(self.dropout(torch.cat([query, attended], -1))))
