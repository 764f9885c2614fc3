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


def select(tree: Tree, *index: Tensor) -> Tree:
    """Index the leading axes of each tensor."""
    return map_tensors(lambda leaf: leaf[index], tree)
