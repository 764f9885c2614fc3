"""The decoder of AoANet, for one or several sets of features."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from capblocks.blocks.aoa_attention import AoAAttention, KeyValues
from capblocks.blocks.factory import Device, Factory
from capblocks.blocks.layers import Dropout, Embedding, LSTMCell
from capblocks.ops.linear import concatenate
from capblocks.ops.masked import masked_mean
from capblocks.ops.scan import scan
from capblocks.ops.shapes import check_shape


class AoAMemory(NamedTuple):
    summary: Tensor  # [B, sets · dim]
    sets: list[KeyValues]


class AoAState(NamedTuple):
    hidden: Tensor  # [B, G, dim]
    cell: Tensor  # [B, G, dim]
    context: Tensor  # [B, G, sets · dim]


class AoADecoder(nn.Module):
    r"""An LSTM that reads each set of features :math:`A_s` through its own attention with AoA.

    .. math::
        h_t = \mathrm{LSTM}\big([\mathrm{ReLU}(E w_{t-1});\ \bar a + c_{t-1}],\ h_{t-1}\big), \quad
        c_t = \big[\mathrm{AoAAttention}_s(h_t, A_s)\big]_s

    :math:`\bar a` joins the sets' means, the state starts at zero, and :math:`c_t` is the output.
    For one word at a time use :meth:`prepare`, :meth:`start` and :meth:`step`.

    Args:
        vocab_size: Number of token ids.
        dim: Width of the features, the word vectors and the LSTM.
        heads: Must divide ``dim``.
        sets: How many sets of features there are.
        dropout: On the word vectors, the fed-back context and the output.
        attention_dropout: On the attention weights.

    Shapes:
        previous tokens ``[B, G, T]``, features ``[B, N, dim]`` and mask ``[B, N]``, or a list of
        each -> ``[B, G, T, sets · dim]``

    Example:
        >>> decoder = AoADecoder(100, 64, heads=8, sets=2)
        >>> regions, triplets = torch.randn(2, 36, 64), torch.randn(2, 20, 64)
        >>> decoder(torch.randint(100, (2, 5, 12)), [regions, triplets]).shape
        torch.Size([2, 5, 12, 128])
    """

    def __init__(
        self,
        vocab_size: int,
        dim: int,
        heads: int = 8,
        *,
        sets: int = 1,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        factory = Factory(device=device, dtype=dtype)
        self.dim, self.output_dim = dim, sets * dim
        self.embedding = Embedding(vocab_size, dim, **factory)
        self.lstm = LSTMCell(dim + self.output_dim, dim, **factory)
        self.attentions = nn.ModuleList(
            AoAAttention(dim, heads, norm_query=True, dropout=attention_dropout, **factory)
            for _ in range(sets)
        )
        self.dropout = Dropout(dropout)

    def prepare(
        self,
        features: Tensor | Sequence[Tensor],
        mask: Tensor | Sequence[Tensor | None] | None = None,
        *,
        summary: Tensor | None = None,
    ) -> AoAMemory:
        """The work that depends on the image alone. ``summary`` replaces the joined means."""
        sets = [features] if isinstance(features, Tensor) else features
        masks = [mask] * len(sets) if mask is None or isinstance(mask, Tensor) else mask
        if not len(sets) == len(masks) == len(self.attentions):
            raise ValueError(
                f"features and mask must each hold {len(self.attentions)} sets, "
                f"got {len(sets)} and {len(masks)}"
            )
        prepared = [
            cast(AoAAttention, attention).prepare(x, real)
            for attention, x, real in zip(self.attentions, sets, masks, strict=True)
        ]
        for other in sets[1:]:
            check_shape("features", other, sets[0].shape[0], "N", self.dim)
        if summary is None:
            summary = torch.cat([masked_mean(*pair) for pair in zip(sets, masks, strict=True)], -1)
        check_shape("summary", summary, sets[0].shape[0], self.output_dim)
        return AoAMemory(summary, prepared)

    def start(self, memory: AoAMemory, groups: int) -> AoAState:
        zeros = self.lstm.weight_hh.new_zeros(memory.summary.shape[0], groups, self.dim)
        return AoAState(zeros, zeros.clone(), zeros.repeat(1, 1, len(self.attentions)))

    def step(self, tokens: Tensor, state: AoAState, memory: AoAMemory) -> tuple[Tensor, AoAState]:
        return self._step(tokens, state, memory, return_weights=False)[:2]

    def step_with_weights(
        self, tokens: Tensor, state: AoAState, memory: AoAMemory
    ) -> tuple[Tensor, AoAState, list[Tensor]]:
        """:meth:`step`, and the weights ``[B, G, heads, N]`` on each set."""
        return self._step(tokens, state, memory, return_weights=True)

    def _step(
        self, tokens: Tensor, state: AoAState, memory: AoAMemory, *, return_weights: bool
    ) -> tuple[Tensor, AoAState, list[Tensor]]:
        check_shape("tokens", tokens, *state.hidden.shape[:2])
        word = self.dropout(self.embedding(tokens).relu())
        visual = memory.summary[:, None] + self.dropout(state.context)
        hidden, cell = self.lstm(concatenate(word, visual), (state.hidden, state.cell))
        attended = [
            cast(AoAAttention, attention).attend(hidden, keys, return_weights=return_weights)
            for attention, keys in zip(self.attentions, memory.sets, strict=True)
        ]
        context = torch.cat([each.output for each in attended], -1)
        weights = [each.weights for each in attended if each.weights is not None]
        return self.dropout(context), AoAState(hidden, cell, context.to(hidden.dtype)), weights

    def forward(
        self,
        tokens: Tensor,
        features: Tensor | Sequence[Tensor],
        mask: Tensor | Sequence[Tensor | None] | None = None,
    ) -> Tensor:
        memory = self.prepare(features, mask)
        check_shape("tokens", tokens, memory.summary.shape[0], "G", "T")
        return scan(self.step, tokens, self.start(memory, tokens.shape[1]), memory)
