"""Shape checks whose errors name the argument, the shape expected and the shape received."""

import torch
from torch import Tensor


def check_shape(name: str, tensor: Tensor, *expected: int | str) -> None:
    """Require a shape. A string stands for any size, and a leading ``"..."`` for any axes."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(tensor).__name__}")
    shape, open_ended = tensor.shape, expected[0] == "..."
    sizes = expected[1:] if open_ended else expected
    fits = len(shape) >= len(sizes) if open_ended else len(shape) == len(sizes)
    for size, actual in zip(reversed(sizes), reversed(shape), strict=False):
        fits = fits and (isinstance(size, str) or size == actual)
    if not fits:
        wanted = ", ".join(str(size) for size in expected)
        raise ValueError(f"{name} must have shape [{wanted}], got {list(tensor.shape)}")


def check_mask(mask: Tensor | None, *expected: int | str) -> None:
    """Require ``None`` or a boolean mask of this shape."""
    if mask is None:
        return
    check_shape("mask", mask, *expected)
    if mask.dtype != torch.bool:
        raise TypeError(f"mask must be boolean with True for real entries, got {mask.dtype}")


def check_heads(name: str, width: int, heads: int) -> None:
    """Require a width that the heads can share equally."""
    if heads < 1 or width % heads:
        raise ValueError(f"{name}={width} must be a multiple of heads={heads}")
