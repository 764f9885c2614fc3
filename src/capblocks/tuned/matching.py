"""Whether a replay did what the function itself does."""

from typing import Any

from torch import Tensor

from capblocks.tuned.trees import pytree

# Atomic sums round differently in each run, and Adam makes a whole step of a gradient that is
# nothing but rounding. So a tensor may be off by this share of its change, and this share of all
# elements may lie in tensors that are further off.
_TOLERANCE = 0.02


def same_results(replayed: Any, eager: Any) -> bool:
    def same(one: Any, other: Any) -> bool:
        if not isinstance(one, Tensor):
            return one == other
        if not one.is_floating_point() or one.shape != other.shape:
            return one.equal(other)
        error = (one - other).where(one != other, 0).nan_to_num(0).float().norm()
        finite = other.isfinite()
        return one.isfinite().equal(finite) and error <= _TOLERANCE * other[finite].float().norm()

    (ones, structure), (others, expected) = map(pytree.tree_flatten, (replayed, eager))
    return structure == expected and all(map(same, ones, others))


def same_changes(before: list[Tensor], replayed: list[Tensor], eager: list[Tensor]) -> Any:
    def is_off(was: Tensor, one: Tensor, other: Tensor) -> Tensor:
        was, one, other = was.double(), one.double(), other.double()
        return ~((one - other).norm() <= _TOLERANCE * (other - was).norm()) * was.numel()

    return sum(map(is_off, before, replayed, eager)) <= _TOLERANCE * sum(
        tensor.numel() for tensor in before
    )
