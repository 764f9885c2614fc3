"""``F.dropout`` for the CPU, which spends 16 random bits an element.

PyTorch's CPU generator is serial and is called once an element. Here one 64-bit draw serves four
elements, and ``p`` is rounded to a multiple of 1/65536.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from capblocks.tuned import private
from capblocks.tuned.conditions import is_cpu_path, may_stand_in

_LEVELS = 2**16


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if p == 0 or (not training and 0 <= p <= 1):
        return input
    x, dropped = input, 0 if inplace else round(float(p) * _LEVELS)
    if not (0 < dropped < _LEVELS and is_cpu_path(x) and may_stand_in(x) and _runs_once()):
        return F.dropout(x, p, training, inplace)
    draws = torch.empty((x.numel() + 3) // 4, dtype=torch.int64, device=x.device)
    levels = draws.random_(-(2**63), None).view(torch.int16)[: x.numel()].view(x.shape)
    keep = levels.ge_(dropped - _LEVELS // 2).to(x.dtype)
    return x * keep.mul_(_LEVELS / (_LEVELS - dropped))


def _runs_once() -> bool:
    """A re-entrant checkpoint runs without gradients and again in backward, with the same draws."""
    return torch.is_grad_enabled() and private.backward_pass() < 0
