"""Choosing among many words without sorting them or drawing a random number for each."""

import torch
from torch import Tensor

_BLOCK = 64


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """``scores.topk(k)``. On the CPU only the k blocks with the highest maxima are searched."""
    blocks, rest = divmod(scores.shape[-1], _BLOCK)
    if not scores.is_cpu or blocks < 4 * k:
        return scores.topk(k)
    whole = scores[..., : blocks * _BLOCK].unflatten(-1, (blocks, _BLOCK))
    best = whole.amax(-1).topk(k, sorted=False).indices
    inside = (best[..., None] * _BLOCK + torch.arange(_BLOCK)).flatten(-2)
    tail = torch.arange(blocks * _BLOCK, scores.shape[-1]).expand(*scores.shape[:-1], rest)
    candidates = torch.cat([inside, tail], -1)
    values, chosen = scores.gather(-1, candidates).topk(k)
    return values, candidates.gather(-1, chosen)


def draw(probs: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """One index from each row of probabilities: ``[..., V] -> [...]``."""
    if not probs.is_cpu:
        # A GPU's parallel cumulative sum isn't monotonic, so it races exponentials instead.
        noise = torch.empty_like(probs).exponential_(generator=generator)
        return (probs / noise.clamp_min_(torch.finfo(probs.dtype).tiny)).argmax(-1)
    cumulative = probs.cumsum(-1)
    uniform = torch.rand(*probs.shape[:-1], 1, dtype=probs.dtype, generator=generator)
    # A threshold in (0, total] can't land on an entry of probability zero.
    index = torch.searchsorted(cumulative, (1 - uniform) * cumulative[..., -1:])
    return index.squeeze(-1).clamp_max_(probs.shape[-1] - 1)
