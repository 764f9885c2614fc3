"""PyTorch's recurrent cells, with their products on the tuned path and the rest fused on a GPU."""

from collections.abc import Sequence

import torch
from torch import Tensor

from capblocks.tuned import private
from capblocks.tuned.conditions import is_eager, may_stand_in
from capblocks.tuned.linear import linear


def lstm_cell(
    input: Tensor,
    hx: Sequence[Tensor],
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    if not (len(hx) == 2 and _fit(input, *hx)):
        return torch.lstm_cell(input, tuple(hx), w_ih, w_hh, b_ih, b_hh)
    from_x, from_hidden, cell = linear(input, w_ih, b_ih), linear(hx[0], w_hh, b_hh), hx[1]
    if cell.is_cuda and private.fused_lstm_cell:
        return private.fused_lstm_cell(from_x, from_hidden, cell)[:2]
    write, keep, candidate, read = _widened(from_x + from_hidden, cell).chunk(4, -1)
    cell = torch.addcmul(keep.sigmoid() * cell, write.sigmoid(), candidate.tanh())
    return read.sigmoid() * cell.tanh(), cell


def gru_cell(
    input: Tensor,
    hx: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Tensor:
    if not _fit(input, hx):
        return torch.gru_cell(input, hx, w_ih, w_hh, b_ih, b_hh)
    return gru_update(linear(input, w_ih, b_ih), linear(hx, w_hh, b_hh), hx)


def gru_update(from_x: Tensor, from_hidden: Tensor, hidden: Tensor) -> Tensor:
    """A GRU's next state ``[..., D]``, from the two halves of its gates, each ``[..., 3·D]``."""
    if hidden.is_cuda and is_eager(from_x, from_hidden, hidden) and private.fused_gru_cell:
        rows = (x.flatten(0, -2) for x in (from_x, from_hidden, hidden))
        return private.fused_gru_cell(*rows)[0].view(hidden.shape)
    x_reset, x_update, x_new = _widened(from_x, hidden).chunk(3, -1)
    h_reset, h_update, h_new = _widened(from_hidden, hidden).chunk(3, -1)
    candidate = torch.addcmul(x_new, (x_reset + h_reset).sigmoid(), h_new).tanh()
    return torch.lerp(candidate, _widened(hidden, candidate), (x_update + h_update).sigmoid())


def _fit(x: Tensor, *states: Tensor) -> bool:
    """Whatever doesn't fit is left to PyTorch, for its error."""
    has_rows = x.ndim == 2 and all(s.shape == (len(x), states[0].shape[-1]) for s in states)
    return has_rows and may_stand_in(x, *states)


def _widened(x: Tensor, other: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, other.dtype))
