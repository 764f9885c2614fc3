"""Dropout that spends 16 random bits an element."""

import torch
import torch.nn.functional as F
from torch import Tensor

from capblocks.ops.eager import is_eager_cpu

_LEVELS = 2**16


def dropout(x: Tensor, p: float, training: bool = True) -> Tensor:
    """``F.dropout``. On the CPU, ``p`` is rounded to a multiple of 1/65536.

    PyTorch's CPU generator is serial and is called once an element. Here one 64-bit draw serves
    four elements.
    """
    if not training or p == 0:
        return x
    dropped = round(p * _LEVELS)
    if not (0 < dropped < _LEVELS and is_eager_cpu(x)):
        return F.dropout(x, p)
    draws = torch.empty((x.numel() + 3) // 4, dtype=torch.int64, device=x.device)
    levels = draws.random_(-(2**63), None).view(torch.int16)[: x.numel()].view(x.shape)
    keep = levels.ge_(dropped - _LEVELS // 2).to(x.dtype)
    return x * keep.mul_(_LEVELS / (_LEVELS - dropped))
