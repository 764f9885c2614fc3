"""Running a recurrent step along known captions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from capblocks.ops.eager import is_eager_cpu
from capblocks.ops.masked import zero_padding
from capblocks.ops.recurrence import recurrence
from capblocks.ops.trees import map_tensors
from capblocks.ops.unfinished import drop_finished, gather_steps, row_numbers

Step = Callable[[Tensor, Any, Any], tuple[Any, Any]]


def scan(step: Step, tokens: Tensor, state: Any, memory: Any, mask: Tensor | None = None) -> Any:
    """Call ``step(tokens[..., t], state, memory)`` for each t, and stack its outputs.

    Shapes: tokens and mask ``[B, G, T]``; each output ``[B, G, ...]`` -> ``[B, G, T, ...]``, zero
    where the mask is False.
    """
    length, steps = tokens.shape[-1], []
    with recurrence():
        if mask is not None and is_eager_cpu(tokens) and mask.any():
            lengths = (mask * torch.arange(1, length + 1)).amax(-1)
            rows = [row_numbers(tokens)]
            for t in range(int(lengths.max())):
                unfinished = lengths.take(rows[-1]) > t
                memory, (state, kept) = drop_finished(unfinished, memory, (state, rows[-1]))
                output, state = step(tokens.take(kept * length + t), state, memory)
                steps.append(output)
                rows.append(kept)
            outputs = gather_steps(steps, rows, length)
        else:
            for column in tokens.unbind(-1):
                output, state = step(column, state, memory)
                steps.append(output)
            outputs = map_tensors(lambda *leaves: torch.stack(leaves, 2), *steps)
    return map_tensors(lambda leaf: zero_padding(leaf, mask), outputs)
