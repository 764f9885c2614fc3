"""Operations that ignore padding, whatever it holds. A row with nothing real gives zeros."""

import torch
from torch import Tensor

from capblocks.ops.shapes import check_mask, check_shape
from capblocks.tuned.conditions import is_eager
from capblocks.tuned.sharing import shared


def zero_padding(features: Tensor, mask: Tensor | None) -> Tensor:
    """Zero the features where ``mask``, which covers their leading axes, is False."""
    if mask is None:
        return features
    # Given a Python number, a GPU would launch a kernel to make it a tensor, in every step.
    zero = shared(_zero, features.dtype, features.device) if is_eager(features) else 0
    return features.where(mask.reshape(mask.shape + (1,) * (features.ndim - mask.ndim)), zero)


def _zero(dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.zeros((), dtype=dtype, device=device)


def checked_features(features: Tensor, mask: Tensor | None, dim: int) -> Tensor:
    """Check a ``[B, N, dim]`` set against its mask, and zero its padding.

    A zero weight doesn't silence padding that holds NaN, so blocks clear it on entry.
    """
    check_shape("features", features, "B", "N", dim)
    check_mask(mask, *features.shape[:2])
    return zero_padding(features, mask)


def checked_candidates(
    query: Tensor, candidates: Tensor, mask: Tensor | None, query_dim: int, dim: int
) -> Tensor:
    """The same for ``[B, G, N, dim]``, where each query ``[B, G, query_dim]`` has its own set."""
    check_shape("candidates", candidates, "B", "G", "N", dim)
    check_shape("query", query, *candidates.shape[:2], query_dim)
    check_mask(mask, candidates.shape[0], candidates.shape[2])
    return zero_padding(candidates, None if mask is None else mask[:, None])


def explicit_if_empty(mask: Tensor | None, features: Tensor) -> Tensor | None:
    """``mask``, except that a ``[..., 0, D]`` set always gets one: it has nothing real."""
    if mask is None and features.shape[-2] == 0:
        return features.new_zeros(features.shape[:-1], dtype=torch.bool)
    return mask


def masked_mean(features: Tensor, mask: Tensor | None = None) -> Tensor:
    """The mean of the real vectors: ``[..., N, D]``, ``[..., N]`` -> ``[..., D]``."""
    mask = explicit_if_empty(mask, features)
    if mask is None:
        return features.mean(-2)
    total = zero_padding(features, mask).sum(-2, dtype=wide_dtype(features))
    return (total / mask.sum(-1, keepdim=True).clamp_min(1)).to(features.dtype)


def masked_softmax(scores: Tensor, mask: Tensor | None = None, dim: int = -1) -> Tensor:
    """Softmax over the real entries. ``mask`` has the scores' axes, each of full size or 1."""
    if mask is None:
        return scores.softmax(dim)
    occupied = mask.any(dim, keepdim=True)
    # An empty row is filled with zeros: a row of -inf would give NaN.
    filler = torch.where(occupied, -torch.inf, 0.0).to(scores.dtype)
    return torch.where(mask, scores, filler).softmax(dim) * occupied.to(scores.dtype)


def wide_dtype(tensor: Tensor) -> torch.dtype:
    """float32, or float64 if the tensor already is: the type for sums and probabilities."""
    return torch.promote_types(tensor.dtype, torch.float32)
