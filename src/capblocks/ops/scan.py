"""Running a recurrent step along known captions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from capblocks.tuned import reads_values, recurrence
from capblocks.tuned.unfinished import Rows

Step = Callable[[Tensor, Any, Any], tuple[Any, Any]]


def scan(step: Step, tokens: Tensor, state: Any, memory: Any, mask: Tensor | None = None) -> Any:
    """Call ``step(tokens[..., t], state, memory)`` for each t, and stack its outputs.

    Shapes: tokens and mask ``[B, G, T]``; each output ``[B, G, ...]`` -> ``[B, G, T, ...]``, zero
    where the mask is False.
    """
    rows, length, lengths = Rows(tokens), tokens.shape[-1], None
    if mask is not None and reads_values(tokens) and mask.any():
        lengths = (mask * torch.arange(1, length + 1, device=mask.device)).amax(-1)
    with recurrence(tokens):
        for t in range(length if lengths is None else int(lengths.max())):
            if lengths is not None:
                carried = state, tokens, lengths
                memory, (state, tokens, lengths) = rows.drop(lengths > t, memory, carried)
            output, state = step(tokens[..., t], state, memory)
            rows.add(output)
    return rows.stacked(length, mask)


def zero_state(module: nn.Module, like: Tensor, *shape: int) -> Tensor:
    """Zeros on the device of ``like``, in the module's own type, whatever autocast made of that."""
    return like.new_zeros(shape, dtype=next(module.parameters(), like).dtype)
