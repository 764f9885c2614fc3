"""The most that a device can do, measured rather than read from a data sheet."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F

from capblocks.bench.timing import time_in_turns
from capblocks.tuned import recurrence

_MATRIX_SIZES = 256, 512, 1024, 2048, 4096, 8192
# A product that takes this long is large enough to keep the device busy.
_SATURATED_SECONDS = 0.004
_BEYOND_CACHES = 2**28  # bytes


@torch.no_grad()
def matmul_ceiling(device: torch.device | str, dtype: torch.dtype = torch.float32) -> float:
    """The best rate of a square matrix product, in FLOP/s. Each call measures it anew.

    It is the better of ``torch.mm`` and the blocks' own product, which on some CPUs is twice as
    fast. The number of threads and the TF32 setting are left as they are.

    Example:
        >>> matmul_ceiling("cpu", torch.float32) > 0
        True
    """
    best = 0.0
    for size in _MATRIX_SIZES:
        x, weight = torch.randn(2, size, size, device=device, dtype=dtype)
        layer = torch.nn.Parameter(weight)
        with recurrence():  # so that the weight is packed once
            seconds = _fastest(device, partial(torch.mm, x, weight), partial(F.linear, x, layer))
        best = max(best, 2 * size**3 / seconds)
        if seconds > _SATURATED_SECONDS:
            break
    return best


def bandwidth_ceiling(device: torch.device | str) -> float:
    """The best rate of reading plus writing memory, in bytes a second. Each call measures it anew.

    Example:
        >>> bandwidth_ceiling("cpu") > 0
        True
    """
    source, target = torch.ones(2, _BEYOND_CACHES // 4, device=device, dtype=torch.float32)
    seconds = _fastest(device, partial(target.copy_, source), target.neg_)
    return 2 * _BEYOND_CACHES / seconds


def _fastest(device: torch.device | str, *functions: Callable[[], object]) -> float:
    named = {str(index): function for index, function in enumerate(functions)}
    timings = time_in_turns(named, device, min_seconds=0.05, min_rounds=3)
    return min(timing.fastest for timing in timings.values())
