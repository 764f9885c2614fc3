"""Nests of tuples, lists and dictionaries with tensors as leaves, on PyTorch's own pytrees."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor
from torch.utils import _pytree as pytree  # PyTorch's manual names it, and it has no public twin

Tree = TypeVar("Tree")


def map_tensors(function: Callable[..., Tensor], tree: Tree, *others: Any) -> Tree:
    """Apply ``function`` to each tensor, with its counterparts in ``others``. Other leaves stay."""

    def apply(leaf: Any, *counterparts: Any) -> Any:
        return function(leaf, *counterparts) if isinstance(leaf, Tensor) else leaf

    return pytree.tree_map(apply, tree, *others)


def tensors_of(tree: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


def select(tree: Tree, images: Tensor, groups: Tensor | None = None) -> Tree:
    """Each tensor at ``[images]``, or at ``[images, groups]`` for ``[B, 1]`` and ``[B, G]``."""
    # index_select copies whole rows, in both passes, where indexing goes element by element.
    if groups is None:
        return map_tensors(lambda leaf: leaf.index_select(0, images), tree)
    leaves, structure = pytree.tree_flatten(tree)
    if (first := next((x for x in leaves if isinstance(x, Tensor)), None)) is None:
        return tree
    rows = groups.add(images, alpha=first.shape[1])
    flat, shape = rows.flatten(), rows.shape

    def chosen(x: Tensor) -> Tensor:
        return x.flatten(0, 1).index_select(0, flat).unflatten(0, shape)

    return structure.unflatten([chosen(x) if isinstance(x, Tensor) else x for x in leaves])
