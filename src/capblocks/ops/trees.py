"""Nests of tuples, lists and dictionaries with tensors as leaves."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor
from torch.utils import _pytree as pytree

Tree = TypeVar("Tree")


def map_tensors(function: Callable[..., Tensor], tree: Tree, *others: Any) -> Tree:
    """Apply ``function`` to each tensor, with its counterparts in ``others``. Other leaves stay."""

    def apply(leaf: Any, *counterparts: Any) -> Any:
        return function(leaf, *counterparts) if isinstance(leaf, Tensor) else leaf

    return pytree.tree_map(apply, tree, *others)


def tensors_of(tree: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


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


def select(tree: Tree, *index: Tensor) -> Tree:
    """Each tensor at ``[images]``, or at ``[images, groups]`` for ``[B, 1]`` and ``[B, G]``."""
    return map_tensors(lambda leaf: _select(leaf, *index), tree)


def _select(leaf: Tensor, images: Tensor, groups: Tensor | None = None) -> Tensor:
    # index_select copies whole rows, in both passes, where indexing goes element by element.
    if groups is None:
        return leaf.index_select(0, images)
    rows = images * leaf.shape[1] + groups
    return leaf.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, rows.shape)
