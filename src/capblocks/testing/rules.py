"""Reporting a broken rule, and the rules on the shape of memory and state."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from torch import Tensor, nn

from capblocks.testing.leaves import (
    named_leaves,
)


@contextmanager
def rule(statement: str) -> Iterator[None]:
    """Whatever goes wrong inside, in a check or in the model, is reported as breaking this rule."""
    try:
        yield
    except Exception as error:
        kind = "" if isinstance(error, AssertionError) else f"{type(error).__name__}: "
        raise AssertionError(f"Broken rule: {statement}.\n{kind}{error}") from error


def require(condition: Any, complaint: str) -> None:
    if not condition:
        raise AssertionError(complaint)


def check_state(state: Any, previous: Any, images: int, groups: int) -> None:
    check_visible("state", state)
    with rule("each tensor of the state is [B, G, ...]"):
        require_axes("state", state, images, groups)
    with rule("the state keeps its structure, though its tensors may grow"):
        changed = named_leaves(state=state).keys() ^ named_leaves(state=previous).keys()
        require(not changed, f"a step added or removed {', '.join(sorted(changed))}")


@rule("tensors are held in tuples, lists and dictionaries, where the library can reorder them")
def check_visible(root: str, tree: Any) -> None:
    for name, leaf in named_leaves(**{root: tree}).items():
        hides = not isinstance(leaf, Tensor) and _holds_tensor(leaf, set())
        require(not hides, f"{name} is a {type(leaf).__name__} with a tensor inside")


def _holds_tensor(thing: Any, seen: set[int]) -> bool:
    # Layers and functions hold weights, which have no rows to reorder.
    if id(thing) in seen or callable(thing) or isinstance(thing, ModuleType | nn.Parameter):
        return False
    seen.add(id(thing))
    return isinstance(thing, Tensor) or any(_holds_tensor(x, seen) for x in gc.get_referents(thing))


def require_axes(root: str, tree: Any, *axes: int) -> None:
    for name, leaf in named_leaves(**{root: tree}).items():
        if isinstance(leaf, Tensor):
            complaint = f"{name} has shape {[*leaf.shape]}, which should begin with {[*axes]}"
            require(leaf.shape[: len(axes)] == axes, complaint)
