"""Choosing among many words without sorting them or drawing a random number for each."""

import torch
from torch import Tensor

_COLUMNS = 128


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """``scores.topk(k)``. On the CPU only the k best columns of a folded row are searched."""
    rows, rest = divmod(scores.shape[-1], _COLUMNS)
    if not scores.is_cpu or rows < 4 or 4 * k > _COLUMNS:
        return scores.topk(k)
    folded = scores[..., : rows * _COLUMNS].unflatten(-1, (rows, _COLUMNS))
    columns = folded.amax(-2).topk(k, sorted=False).indices
    inside = (columns[..., None] + torch.arange(0, rows * _COLUMNS, _COLUMNS)).flatten(-2)
    tail = torch.arange(rows * _COLUMNS, scores.shape[-1]).expand(*scores.shape[:-1], rest)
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
