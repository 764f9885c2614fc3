"""Work on a row of scores for every word: the best, a random one, and a given one's probability.

Probabilities are float32 at least.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from capblocks.tuned.conditions import is_eager, reads_values
from capblocks.tuned.mode import recurrence

_COLUMNS = 128
_LOGITS_IN_CACHE = 2**21


def log_softmax(logits: Tensor) -> Tensor:
    return logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """``scores.topk(k)``. On the CPU only the k best columns of a folded row are searched."""
    if not reads_values(scores) or scores.shape[-1] < 4 * _COLUMNS or 4 * k > _COLUMNS:
        return scores.max(-1, keepdim=True) if k == 1 else scores.topk(k)
    rows, rest = divmod(scores.shape[-1], _COLUMNS)
    places = torch.arange(scores.shape[-1], device=scores.device)
    folded = scores[..., : rows * _COLUMNS].unflatten(-1, (rows, _COLUMNS))
    columns = folded.amax(-2).topk(k, sorted=False).indices
    inside = (columns[..., None] + places[: rows * _COLUMNS : _COLUMNS]).flatten(-2)
    tail = places[rows * _COLUMNS :].expand(*scores.shape[:-1], rest)
    candidates = torch.cat([inside, tail], -1)
    values, chosen = scores.gather(-1, candidates).topk(k)
    return values, candidates.gather(-1, chosen)


def draw(logits: Tensor, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
    """A word from each row's softmax, and its log-probability: ``[..., V] -> [...], [...]``."""
    log_probs = log_softmax(logits)
    words = (_search if reads_values(logits) else _race)(log_probs.detach(), generator)
    return words.squeeze(-1), log_probs.gather(-1, words).squeeze(-1)


def _race(log_probs: Tensor, generator: torch.Generator | None) -> Tensor:
    """For a GPU, whose parallel cumulative sum isn't monotonic. Its noise is never zero."""
    noise = torch.empty_like(log_probs).exponential_(generator=generator)
    return (log_probs - noise.log_()).argmax(-1, keepdim=True)


def _search(log_probs: Tensor, generator: torch.Generator | None) -> Tensor:
    cumulative = log_probs.exp().cumsum_(-1)
    uniform = cumulative.new_empty(*cumulative.shape[:-1], 1).uniform_(generator=generator)
    # A threshold in (0, total] can't land on an entry of probability zero.
    index = torch.searchsorted(cumulative, (1 - uniform) * cumulative[..., -1:])
    return index.clamp_max_(log_probs.shape[-1] - 1)


def on_real_rows(
    function: Callable[..., Tensor], rows: Tensor, targets: Tensor, mask: Tensor, vocab_size: int
) -> Tensor:
    """``function(rows, targets)`` where the mask is True, and finite elsewhere: ``[...]``."""
    if not (reads_values(rows) and is_eager(targets, mask)):
        return function(rows.where(mask[..., None], 0), targets.where(mask, 0))
    size = max(64, _LOGITS_IN_CACHE // vocab_size)
    with recurrence():
        real = torch.cat([*map(function, rows[mask].split(size), targets[mask].split(size))])
    return real.new_zeros(mask.shape).masked_scatter(mask, real)


def log_probs_of(logits: Tensor, words: Tensor, smoothing: float) -> Tensor:
    return (_LogProbs.apply if reads_values(logits) else _log_probs)(logits, words, smoothing)


def _log_probs(logits: Tensor, words: Tensor, smoothing: float) -> Tensor:
    log_probs = log_softmax(logits)
    chosen = log_probs.gather(-1, words[..., None]).squeeze(-1)
    return chosen.lerp(log_probs.mean(-1), smoothing) if smoothing else chosen


class _LogProbs(torch.autograd.Function):
    """Writes the gradient, target − softmax, directly; autograd gets there in twice the passes."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, words: Tensor, smoothing: float) -> Tensor:
        ctx.save_for_backward(logits, words)
        ctx.smoothing = smoothing
        return _log_probs(logits, words, smoothing).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (logits, words), grad = ctx.saved_tensors, grad.unsqueeze(-1)
        probs = logits.softmax(-1, dtype=grad.dtype)
        may_overwrite = is_eager(grad) and not torch.is_grad_enabled()
        result = probs.mul_(-grad) if may_overwrite else probs * -grad
        if ctx.smoothing:
            result += grad * (ctx.smoothing / logits.shape[-1])
        return result.scatter_add_(-1, words[..., None], grad * (1 - ctx.smoothing)), None, None
