"""Nests of tuples, lists and dictionaries with tensors as leaves."""

from collections.abc import Callable
from typing import Any

from capblocks.tuned.trees import Tree, map_tensors, tensors_of
from capblocks.tuned.trees import pytree as pytree
from capblocks.tuned.trees import select as select


def per_caption(function: Callable[..., Tree], *arguments: Any) -> Tree:
    """Call a layer that takes one batch axis, such as ``nn.LSTMCell``, on ``[B, G, ...]``.

    Each tensor among the arguments goes in as ``[B·G, ...]``, and each tensor of the result comes
    back as ``[B, G, ...]``, inside tuples, lists and dictionaries too.

    Example:
        >>> import torch
        >>> words, zeros = torch.randn(2, 5, 32), torch.zeros(2, 5, 64)
        >>> hidden, cell = per_caption(torch.nn.LSTMCell(32, 64), words, (zeros, zeros))
        >>> hidden.shape
        torch.Size([2, 5, 64])
    """
    tensors = tensors_of(arguments)
    if not tensors or any(x.ndim < 2 or x.shape[:2] != tensors[0].shape[:2] for x in tensors):
        shapes = [list(x.shape) for x in tensors]
        raise ValueError(f"arguments must be tensors that share [B, G, ...], got {shapes}")
    result = function(*map_tensors(lambda x: x.flatten(0, 1), arguments))
    return map_tensors(lambda x: x.unflatten(0, tensors[0].shape[:2]), result)
