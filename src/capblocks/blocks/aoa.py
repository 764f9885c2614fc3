"""Attention on attention (Huang et al., 2019)."""

from typing import Self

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

    @classmethod
    def from_projection(cls, projection: nn.Linear, *, dropout: float = 0.0) -> Self:
        """A block that gives ``projection(attended)`` for any query, until it is trained.

        Its gate starts at ½, and its information at twice the projection. It takes the projection's
        device, dtype, mode and ``requires_grad``.
        """
        if not isinstance(projection, nn.Linear):
            raise TypeError(f"projection must be an nn.Linear, got {type(projection).__name__}")
        weight, bias = projection.weight, projection.bias
        dim, attended_dim = weight.shape
        block = cls(dim, attended_dim, bias=bias is not None, dropout=dropout, device="meta")
        block.linear.weight = nn.Parameter(
            F.pad(2 * weight, (dim, 0, 0, dim)), weight.requires_grad
        )
        if bias is not None:
            block.linear.bias = nn.Parameter(F.pad(2 * bias, (0, dim)), bias.requires_grad)
        return block.train(projection.training)

    def forward(self, query: Tensor, attended: Tensor) -> Tensor:
        check_shape("query", query, "...", self.dim)
        check_shape("attended", attended, *query.shape[:-1], self.attended_dim)
        return F.glu(self.linear(self.dropout(torch.cat([query, attended], -1))))
