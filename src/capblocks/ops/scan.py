"""Running a recurrent step along known captions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from capblocks.ops.eager import is_eager_cpu
from capblocks.ops.recurrence import recurrence
from capblocks.ops.trees import map_tensors, select

Step = Callable[[Tensor, Any, Any], tuple[Any, Any]]

# Dropping images copies their memory, so it waits until only this share of them is left.
_KEPT_SHARE = 0.75


def scan(step: Step, tokens: Tensor, state: Any, memory: Any, mask: Tensor | None = None) -> Any:
    """Call ``step(tokens[..., t], state, memory)`` for each t, and stack its outputs.

    Shapes: tokens and mask ``[B, G, T]``; each output ``[B, G, ...]`` -> ``[B, G, T, ...]``, zero
    where the mask is False.
    """
    with recurrence():
        if mask is not None and is_eager_cpu(tokens) and mask.any():
            outputs = _scan_unfinished(step, tokens, state, memory, mask)
        else:
            steps = []
            for column in tokens.unbind(-1):
                output, state = step(column, state, memory)
                steps.append(output)
            outputs = map_tensors(lambda *leaves: torch.stack(leaves, 2), *steps)
    if mask is None:
        return outputs
    return map_tensors(
        lambda leaf: torch.where(mask.reshape(mask.shape + (1,) * (leaf.ndim - 3)), leaf, 0),
        outputs,
    )


def _scan_unfinished(step: Step, tokens: Tensor, state: Any, memory: Any, mask: Tensor) -> Any:
    """Step only the smallest block of images × captions that holds every unfinished caption."""
    shape, length = tokens.shape, tokens.shape[-1]
    lengths = (mask * torch.arange(1, length + 1)).amax(-1)
    starts = torch.arange(0, tokens.numel(), length).view(shape[:2])
    steps, positions = [], []
    for t in range(int(lengths.max())):
        unfinished = (lengths > t).sum(1)
        images = unfinished.nonzero()[:, 0]
        if len(images) <= _KEPT_SHARE * len(lengths):
            memory, state, lengths, starts = select((memory, state, lengths, starts), images)
        if (groups := int(unfinished.max())) < lengths.shape[1]:
            longest = torch.arange(len(lengths))[:, None], lengths.topk(groups).indices
            state, lengths, starts = select((state, lengths, starts), *longest)
        output, state = step(tokens.take(starts + t), state, memory)
        steps.append(output)
        positions.append((starts + t).flatten())

    def scatter(*leaves: Tensor) -> Tensor:
        rows = torch.cat([leaf.flatten(0, 1) for leaf in leaves])
        blank = rows.new_zeros(shape.numel(), *rows.shape[1:])
        return blank.index_copy_(0, torch.cat(positions), rows).unflatten(0, shape)

    return map_tensors(scatter, *steps)
