"""Stepping only the smallest block of images × captions that holds every unfinished caption.

It needs to read values, so it is for the CPU. A GPU steps the whole batch, with static shapes.
"""

from typing import Any

import torch
from torch import Tensor

from capblocks.ops.trees import map_tensors, select

# Dropping images copies their memory, so it waits until only this share of them is left.
_KEPT_SHARE = 0.75


def images_to_keep(unfinished: Tensor) -> Tensor | None:
    """The unfinished images among ``[B]``, or ``None`` while dropping the rest wouldn't pay."""
    images = unfinished.nonzero()[:, 0]
    return images if len(images) <= _KEPT_SHARE * len(unfinished) else None


def drop_finished(unfinished: Tensor, memory: Any, carried: Any) -> tuple[Any, Any]:
    """Shrink memory ``[B, ...]`` and what is carried ``[B, G, ...]``, given a mask ``[B, G]``."""
    counts = unfinished.sum(1)
    if (images := images_to_keep(counts)) is not None:
        memory, carried, unfinished = select((memory, carried, unfinished), images)
    if (groups := int(counts.max())) < unfinished.shape[1]:
        first = unfinished.argsort(dim=1, descending=True, stable=True)[:, :groups]
        carried = select(carried, torch.arange(len(first))[:, None], first)
    return memory, carried


def row_numbers(like: Tensor) -> Tensor:
    """``[B, G]``, to carry along so that each row's outputs find their way back."""
    return torch.arange(like.shape[0] * like.shape[1], device=like.device).view(like.shape[:2])


def gather_steps(outputs: list[Any], rows: list[Tensor], length: int) -> Any:
    """Each step's outputs as ``[B, G, length, ...]``, zero for dropped rows and missing steps.

    ``rows[0]`` is the whole batch's row numbers, and ``rows[t + 1]`` those that step t ran on.
    """
    positions = torch.cat([numbers.flatten() * length + t for t, numbers in enumerate(rows[1:])])

    def scatter(*steps: Tensor) -> Tensor:
        flat = torch.cat([step.flatten(0, 1) for step in steps])
        blank = flat.new_zeros(rows[0].numel() * length, *flat.shape[1:])
        return blank.index_copy_(0, positions, flat).unflatten(0, (*rows[0].shape, length))

    return map_tensors(scatter, *outputs)
