"""Whether a replay did what the function itself does."""

from typing import Any

from torch import Tensor

from capblocks.tuned.trees import pytree

# Atomic sums round differently in each run, and Adam makes a whole step of a gradient that is
# nothing but rounding. So a tensor may be off by this share of its change, and this share of all
# elements may lie in tensors that are further off.
_TOLERANCE = 0.02
_NOISE_MARGIN = 3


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


def gaps(ones: list[Tensor], others: list[Tensor]) -> list[Tensor]:
    return [(one.double() - other.double()).norm() for one, other in zip(ones, others, strict=True)]


def same_changes(
    before: list[Tensor], replayed: list[Tensor], eager: list[Tensor], noise: list[Tensor]
) -> Any:
    """``noise`` holds the gaps between two replays, which only rounding can have caused."""
    measures = zip(before, gaps(replayed, eager), gaps(eager, before), noise, strict=True)
    off = (
        ~(error <= _TOLERANCE * change + _NOISE_MARGIN * chance) * tensor.numel()
        for tensor, error, change, chance in measures
    )
    return sum(off) <= _TOLERANCE * sum(tensor.numel() for tensor in before)
