"""The ``reduction`` option of the losses."""

from typing import Literal

import torch
from torch import Tensor

Reduction = Literal["mean", "sum", "none"]


def check_reduction(reduction: str) -> Reduction:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    return reduction  # type: ignore[return-value]


def reduce(losses: Tensor, mask: Tensor | None, reduction: Reduction) -> Tensor:
    """Reduce over the real entries. The mean of none is zero."""
    losses = losses if mask is None else torch.where(mask, losses, 0)
    if reduction != "mean":
        return losses if reduction == "none" else losses.sum()
    return losses.sum() / (max(1, losses.numel()) if mask is None else mask.sum().clamp_min_(1))
