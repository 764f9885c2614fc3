"""Nests of tuples, lists and dictionaries with tensors as leaves."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from capblocks.tuned.trees import Tree, map_tensors
from capblocks.tuned.trees import pytree as pytree
from capblocks.tuned.trees import select as select
from capblocks.tuned.trees import tensors_of as tensors_of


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
    leaves, structure = pytree.tree_flatten(arguments)
    shapes = [x.shape for x in leaves if isinstance(x, Tensor)]
    if not shapes or any(len(shape) < 2 or shape[:2] != shapes[0][:2] for shape in shapes):
        raise ValueError(
            f"arguments must be tensors that share [B, G, ...], got {[*map(list, shapes)]}"
        )
    rows = structure.unflatten([x.flatten(0, 1) if isinstance(x, Tensor) else x for x in leaves])
    return map_tensors(lambda x: x.unflatten(0, shapes[0][:2]), function(*rows))
