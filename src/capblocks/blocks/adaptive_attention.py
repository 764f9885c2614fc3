"""Choosing between region and relation features."""

from typing import Literal

import torch
from torch import Tensor, nn

from capblocks.blocks.attention import Attended
from capblocks.blocks.factory import Device, Factory
from capblocks.ops.attention import attention_weights, shown
from capblocks.ops.masked import checked_candidates
from capblocks.ops.sigsoftmax import sigsoftmax


class SigsoftmaxAdaptiveAttention(nn.Module):
    r"""Mixes each query's candidates :math:`C_k` into one context vector.

    .. math::
        z_k = W_c \tanh(W_{cv} C_k + W_{ch} h), \quad
        m = \mathrm{sigsoftmax}(z), \quad
        C = \sum_k m_k C_k

    The paper prints :math:`z_k` without the tanh. Then :math:`h` adds one constant to every
    candidate and can never change their order, so the tanh is the default here.

    Args:
        dim: Width of the candidates and the output.
        query_dim: Width of the query.
        hidden_dim: Width inside the tanh; ``dim`` by default.
        tanh: False gives the printed equation.
        normalizer: ``"softmax"`` is the ablation.

    Shapes:
        query ``[B, G, query_dim]``, candidates ``[B, G, N, dim]``, mask ``[B, N]``
        -> ``[B, G, dim]``, and on request the weights ``[B, G, N]``

    Example:
        >>> adapter = SigsoftmaxAdaptiveAttention(32, 64)
        >>> adapter(torch.randn(2, 5, 64), torch.randn(2, 5, 37, 32)).shape
        torch.Size([2, 5, 32])
    """

    def __init__(
        self,
        dim: int,
        query_dim: int,
        hidden_dim: int | None = None,
        *,
        tanh: bool = True,
        normalizer: Literal["sigsoftmax", "softmax"] = "sigsoftmax",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if normalizer not in ("sigsoftmax", "softmax"):
            raise ValueError(f"normalizer must be 'sigsoftmax' or 'softmax', got {normalizer!r}")
        factory = Factory(device=device, dtype=dtype)
        hidden_dim = hidden_dim or dim
        self.dim, self.query_dim, self.tanh, self.normalizer = dim, query_dim, tanh, normalizer
        self.candidate = nn.Linear(dim, hidden_dim, bias=False, **factory)  # Wcv
        self.query = nn.Linear(query_dim, hidden_dim, bias=False, **factory)  # Wch
        self.score = nn.Linear(hidden_dim, 1, bias=False, **factory)  # Wc

    def forward(
        self,
        query: Tensor,
        candidates: Tensor,
        mask: Tensor | None = None,
        *,
        return_weights: bool = False,
    ) -> Tensor | Attended:
        candidates = checked_candidates(query, candidates, mask, self.query_dim, self.dim)
        joint = self.candidate(candidates) + self.query(query)[:, :, None]
        scores = self.score(joint.tanh_() if self.tanh else joint).squeeze(-1)
        normalize = sigsoftmax if self.normalizer == "sigsoftmax" else torch.softmax
        real = None if mask is None else mask[:, None]
        weights = attention_weights(scores, real, normalize)
        context = (weights[:, :, None] @ candidates).squeeze(2)
        return Attended(context, shown(weights, real)) if return_weights else context
