"""Attention over pairs of regions."""

from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn

from capblocks.blocks.attention import Attended, Attention
from capblocks.blocks.factory import Device, Factory
from capblocks.ops.attention import attention_weights, shown, split_heads
from capblocks.ops.masked import checked_features
from capblocks.ops.pair_scores import Backend, layer_pair_scores
from capblocks.ops.shapes import check_heads, check_shape


class RelationMemory(NamedTuple):
    pairs: Tensor  # [B, K, K, rank]
    subjects: Tensor  # [B, K, rank]
    objects: Tensor  # [B, H, K, rank / H]
    mask: Tensor | None  # [B, 1, 1, K, K]


class BilinearRelationAttention(Attention[RelationMemory]):
    r"""For each region, a feature of its relations to the others, as the sentence so far needs it.

    With :math:`\sigma` = ReLU, region features :math:`V_i` and the query :math:`h`:

    .. math::
        p_{ij} &= W'_P\big(\sigma(W'_U V_i) \odot \sigma(W'_V V_j)\big) \\
        \alpha_{ij} &= \mathrm{softmax}_j\big(W_A \tanh(p_{ij} + W'_h h)\big) \\
        C_i &= W_P \sum_j \alpha_{ij}\big(\sigma(W_U V_i) \odot \sigma(W_V V_j)\big)

    Pairs include :math:`i = j`. :math:`W_A` has a row for each head, and a head's weights apply to
    its own slice of the channels; one head gives the equations as written.

    Args:
        feature_dim: Width of the region features.
        query_dim: Width of the query.
        rank: Width of the bilinear pooling and of the output.
        heads: Must divide ``rank``.
        dropout: On the pooled sum, before :math:`W_P`.
        backend: How :func:`~capblocks.ops.pair_scores` runs. That stands in for the ``score``
            layer, unless the layer has been hooked or changed. Then it is called, on a tensor of
            ``[B, G, K, K, rank]``.

    Shapes:
        query ``[B, G, query_dim]``, features ``[B, K, feature_dim]``, mask ``[B, K]``
        -> ``[B, G, K, rank]``, zero at the padding, and on request the weights
        ``[B, G, heads, K, K]``

    Example:
        >>> attention = BilinearRelationAttention(128, 64, rank=32, heads=2)
        >>> attention(torch.randn(2, 5, 64), torch.randn(2, 36, 128)).shape
        torch.Size([2, 5, 36, 32])
    """

    def __init__(
        self,
        feature_dim: int,
        query_dim: int,
        rank: int,
        heads: int = 1,
        *,
        dropout: float = 0.0,
        backend: Backend = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_heads("rank", rank, heads)
        factory = Factory(device=device, dtype=dtype)
        self.heads, self.backend = heads, backend
        self.regions = nn.Linear(feature_dim, 4 * rank, bias=False, **factory)  # W'U, W'V, WU, WV
        self.pair = nn.Linear(rank, rank, bias=False, **factory)  # W'P
        self.query = nn.Linear(query_dim, rank, bias=False, **factory)  # W'h
        self.score = nn.Linear(rank, heads, bias=False, **factory)  # WA
        self.output = nn.Linear(rank, rank, bias=False, **factory)  # WP
        self.dropout = nn.Dropout(dropout)

    def prepare(self, features: Tensor, mask: Tensor | None = None) -> RelationMemory:
        features = checked_features(features, mask, self.regions.in_features)
        left, right, subjects, objects = self.regions(features).relu().chunk(4, -1)
        pairs = self.pair(left[:, :, None] * right[:, None])
        objects = split_heads(objects, self.heads)
        real = None if mask is None else (mask[:, :, None] & mask[:, None])[:, None, None]
        return RelationMemory(pairs, subjects.contiguous(), objects.contiguous(), real)

    def attend(
        self, query: Tensor, memory: RelationMemory, *, return_weights: bool = False
    ) -> Attended:
        pairs, subjects, objects, mask = memory
        check_shape("query", query, pairs.shape[0], "G", self.query.in_features)
        scores = layer_pair_scores(self.score, pairs, self.query(query), self.backend)
        weights = attention_weights(scores, mask).to(objects.dtype)
        # The subject is a common factor of its row's pairs, so it comes out of the sum.
        related = rearrange(weights, "b h g i j -> b h (g i) j") @ objects
        related = rearrange(related, "b h (g i) d -> b g i (h d)", g=query.shape[1])
        output = self.output(self.dropout(related * subjects[:, None]))
        return Attended(output, shown(weights, mask).transpose(1, 2) if return_weights else None)
