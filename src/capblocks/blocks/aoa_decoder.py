"""The decoder of AoANet, for one or several sets of features."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from capblocks.blocks.aoa_attention import AoAAttention, KeyValues
from capblocks.blocks.attention import Attended
from capblocks.blocks.factory import Device, Factory
from capblocks.ops.masked import masked_mean
from capblocks.ops.scan import scan, zero_state
from capblocks.ops.shapes import check_shape
from capblocks.ops.trees import per_caption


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
        as_printed: Follow the first paper's equations, which have no ReLU and don't normalise the
            attention's query. AoANet's released code has both.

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
        as_printed: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        factory = Factory(device=device, dtype=dtype)
        self.dim, self.output_dim = dim, sets * dim
        self.embedding = nn.Embedding(vocab_size, dim, **factory)
        self.activation = nn.Identity() if as_printed else nn.ReLU()
        self.lstm = nn.LSTMCell(dim + self.output_dim, dim, **factory)
        self.attentions = nn.ModuleList(
            AoAAttention(
                dim, heads, norm_query=not as_printed, dropout=attention_dropout, **factory
            )
            for _ in range(sets)
        )
        self.dropout = nn.Dropout(dropout)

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
            summary = _joined([masked_mean(*pair) for pair in zip(sets, masks, strict=True)])
        check_shape("summary", summary, sets[0].shape[0], self.output_dim)
        return AoAMemory(summary.to(prepared[0].keys.dtype), prepared)  # as autocast made the rest

    def start(self, memory: AoAMemory, groups: int) -> AoAState:
        zeros = zero_state(self, memory.summary, memory.summary.shape[0], groups, self.dim)
        return AoAState(zeros, zeros.clone(), zeros.repeat(1, 1, len(self.attentions)))

    def step(self, tokens: Tensor, state: AoAState, memory: AoAMemory) -> tuple[Tensor, AoAState]:
        check_shape("tokens", tokens, *state.hidden.shape[:2])
        word = self.dropout(self.activation(self.embedding(tokens)))
        visual = memory.summary[:, None] + self.dropout(state.context)
        hidden, cell = per_caption(self.lstm, torch.cat([word, visual], -1), state[:2])
        context = _joined([each.output for each in self._attend(hidden, memory)])
        return self.dropout(context), AoAState(hidden, cell, context)

    def step_with_weights(
        self, tokens: Tensor, state: AoAState, memory: AoAMemory
    ) -> tuple[Tensor, AoAState, list[Tensor]]:
        """:meth:`step`, and the weights ``[B, G, heads, N]`` on each set."""
        output, state = self.step(tokens, state, memory)
        attended = self._attend(state.hidden, memory, return_weights=True)
        return output, state, [each.weights for each in attended]

    def _attend(self, query: Tensor, memory: AoAMemory, **options: bool) -> list[Attended]:
        paths = zip(self.attentions, memory.sets, strict=True)
        return [cast(AoAAttention, path).attend(query, keys, **options) for path, keys in paths]

    def forward(
        self,
        tokens: Tensor,
        features: Tensor | Sequence[Tensor],
        mask: Tensor | Sequence[Tensor | None] | None = None,
    ) -> Tensor:
        memory = self.prepare(features, mask)
        check_shape("tokens", tokens, memory.summary.shape[0], "G", "T")
        return scan(self.step, tokens, self.start(memory, tokens.shape[1]), memory)


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)
