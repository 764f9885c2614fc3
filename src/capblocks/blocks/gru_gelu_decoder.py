"""The two-layer decoder of the context-aware captioner."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capblocks.blocks.factory import Device, Factory
from capblocks.ops.scan import scan, zero_state
from capblocks.ops.shapes import check_shape
from capblocks.tuned.cells import gru_update


class GRUGELUState(NamedTuple):
    query: Tensor  # h¹ [B, G, dim]
    output: Tensor  # h² [B, G, dim]


class ImageGRUCell(nn.GRUCell):
    """A GRU cell that also takes an input already multiplied by its weights, as PyTorch's can't."""

    def forward(self, x: Tensor, hidden: Tensor, projected: Tensor) -> Tensor:  # type: ignore[override]
        from_x = F.linear(x, self.weight_ih, self.bias_ih) + projected
        return gru_update(from_x, F.linear(hidden, self.weight_hh, self.bias_hh), hidden)


class GRUGELUDecoder(nn.Module):
    r"""A GRU that asks the image a question, and a GELU recurrence that takes in the answer.

    .. math::
        h^1_t &= \mathrm{GRU}\big([\bar V;\ E w_{t-1};\ h^2_{t-1}],\ h^1_{t-1}\big) \\
        h^2_t &= \mathrm{GELU}\big(W [C_t;\ h^1_t] + U h^2_{t-1} + b\big)

    :math:`\bar V` sums up the image, and :math:`C_t` is any attention's result for :math:`h^1_t`.
    GELU is unbounded, so :math:`U` starts small. For one word at a time use :meth:`prepare` and
    :meth:`start`, then :meth:`ask` and :meth:`answer` with your attention between them.

    Args:
        vocab_size: Number of token ids.
        feature_dim: Width of :math:`\bar V`.
        context_dim: Width of :math:`C_t`.
        dim: Width of both layers.
        word_dim: Width of the word vectors; ``dim`` by default.
        dropout: On the word vectors and the output.

    Shapes:
        previous tokens ``[B, G, T]``, summary ``[B, feature_dim]``, and a function from
        ``[B, G, dim]`` to ``[B, G, context_dim]`` -> ``[B, G, T, dim]``

    Example:
        >>> from capblocks import BilinearRegionAttention
        >>> decoder = GRUGELUDecoder(100, feature_dim=128, context_dim=32, dim=64)
        >>> attention = BilinearRegionAttention(128, 64, rank=32)
        >>> regions, tokens = torch.randn(2, 36, 128), torch.randint(100, (2, 5, 12))
        >>> memory = attention.prepare(regions)
        >>> decoder(tokens, regions.mean(1), lambda h: attention.attend(h, memory).output).shape
        torch.Size([2, 5, 12, 64])
    """

    def __init__(
        self,
        vocab_size: int,
        feature_dim: int,
        context_dim: int,
        dim: int,
        *,
        word_dim: int | None = None,
        dropout: float = 0.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        factory = Factory(device=device, dtype=dtype)
        word_dim = word_dim or dim
        self.dim, self.context_dim = dim, context_dim
        self.embedding = nn.Embedding(vocab_size, word_dim, **factory)
        # The GRU's input weights for V̄ stand apart, because that product is the same at each step.
        self.image_gates = nn.Linear(feature_dim, 3 * dim, bias=False, **factory)
        self.gru = ImageGRUCell(word_dim + dim, dim, **factory)
        self.fusion = nn.Linear(context_dim + 2 * dim, dim, **factory)  # [W, U]
        with torch.no_grad():
            self.fusion.weight[:, -dim:] *= 0.1
        self.dropout = nn.Dropout(dropout)

    def prepare(self, summary: Tensor) -> Tensor:
        """The work that depends on the image alone."""
        check_shape("summary", summary, "B", self.image_gates.in_features)
        return self.image_gates(summary)

    def start(self, memory: Tensor, groups: int) -> GRUGELUState:
        zeros = zero_state(self, memory, memory.shape[0], groups, self.dim)
        return GRUGELUState(zeros, zeros.clone())

    def ask(self, tokens: Tensor, state: GRUGELUState, memory: Tensor) -> Tensor:
        """The GRU's step: the query for the attention, ``[B, G, dim]``."""
        check_shape("tokens", tokens, *state.query.shape[:2])
        word = self.dropout(self.embedding(tokens))
        return self.gru(torch.cat([word, state.output], -1), state.query, memory[:, None])

    def answer(
        self, query: Tensor, context: Tensor, state: GRUGELUState
    ) -> tuple[Tensor, GRUGELUState]:
        """The GELU layer's step: the output ``[B, G, dim]`` and the next state."""
        check_shape("context", context, *query.shape[:2], self.context_dim)
        output = F.gelu(self.fusion(torch.cat([context, query, state.output], -1)))
        return self.dropout(output), GRUGELUState(query, output.to(query.dtype))

    def forward(
        self, tokens: Tensor, summary: Tensor, attend: Callable[[Tensor], Tensor]
    ) -> Tensor:
        def step(
            tokens: Tensor, state: GRUGELUState, memory: Tensor
        ) -> tuple[Tensor, GRUGELUState]:
            query = self.ask(tokens, state, memory)
            return self.answer(query, attend(query), state)

        memory = self.prepare(summary)
        check_shape("tokens", tokens, memory.shape[0], "G", "T")
        return scan(step, tokens, self.start(memory, tokens.shape[1]), memory)
