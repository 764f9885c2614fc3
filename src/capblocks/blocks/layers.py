"""PyTorch's layers with the same parameters and results, running on :mod:`capblocks.ops`."""

import torch
from torch import Tensor, nn

from capblocks.blocks.factory import Device
from capblocks.ops.dropout import dropout
from capblocks.ops.linear import linear
from capblocks.ops.lookup import lookup
from capblocks.ops.recurrence import recurrence


class Linear(nn.Linear):
    """``nn.Linear``, faster on the CPU and inside a :func:`~capblocks.recurrence`."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class Embedding(nn.Embedding):
    """``nn.Embedding`` without its options, faster inside a :func:`~capblocks.recurrence`."""

    def __init__(
        self, size: int, dim: int, *, device: Device = None, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__(size, dim, device=device, dtype=dtype)

    def forward(self, input: Tensor) -> Tensor:
        return lookup(input, self.weight)


class Dropout(nn.Dropout):
    """``nn.Dropout``, faster on the CPU."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training)


class _Cell(nn.RNNCellBase):
    def gates(self, x: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        return linear(x, self.weight_ih, self.bias_ih), linear(hidden, self.weight_hh, self.bias_hh)


class LSTMCell(_Cell, nn.LSTMCell):
    """``nn.LSTMCell`` for any leading axes. The state keeps its type under autocast."""

    def forward(self, x: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        hidden, cell = state
        gates = torch.add(*self.gates(x, hidden)).to(cell.dtype)
        write, keep, candidate, read = gates.chunk(4, -1)
        cell = torch.addcmul(keep.sigmoid() * cell, write.sigmoid(), candidate.tanh())
        return read.sigmoid() * cell.tanh(), cell


class GRUCell(_Cell, nn.GRUCell):
    """``nn.GRUCell`` for any leading axes. The state keeps its type under autocast.

    ``projected`` is a further input that has already been multiplied by its weights.
    """

    def forward(self, x: Tensor, hidden: Tensor, projected: Tensor | None = None) -> Tensor:  # type: ignore[override]
        from_x, from_hidden = (gates.to(hidden.dtype) for gates in self.gates(x, hidden))
        x_reset, x_update, x_new = (from_x if projected is None else from_x + projected).chunk(
            3, -1
        )
        h_reset, h_update, h_new = from_hidden.chunk(3, -1)
        candidate = torch.addcmul(x_new, (x_reset + h_reset).sigmoid(), h_new).tanh()
        return torch.lerp(candidate, hidden, (x_update + h_update).sigmoid())


def last_hidden(cell: LSTMCell, sequence: Tensor, mask: Tensor) -> Tensor:
    """An LSTM's output after the real entries of ``[B, N, D]``; zeros if there are none."""
    zeros = cell.weight_hh.new_zeros(sequence.shape[0], cell.hidden_size)
    state = zeros, zeros
    with recurrence():
        for x, real in zip(sequence.unbind(1), mask[..., None].unbind(1), strict=True):
            hidden, memory = cell(x, state)
            state = torch.where(real, hidden, state[0]), torch.where(real, memory, state[1])
    return state[0]
