"""Work on a row of scores for every word: the best, a random one, and one's log-probability.

Probabilities are float32 at least. On the CPU they are made a few rows at a time, so that a
vocabulary-sized tensor never has to leave the cache.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from capblocks.tuned.conditions import is_eager, reads_values
from capblocks.tuned.mode import recurrence

_COLUMNS, _WORTH_FOLDING = 128, 2**17
_LOGITS_IN_CACHE, _LOGITS_A_PRODUCT = 2**18, 2**21


def log_softmax(logits: Tensor) -> Tensor:
    return logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """``scores.topk(k)``. On the CPU only the k best columns of a folded row are searched."""
    rows, rest = divmod(scores.shape[-1], _COLUMNS)
    if not reads_values(scores) or rows < 4 or 4 * k > _COLUMNS or scores.numel() < _WORTH_FOLDING:
        return scores.max(-1, keepdim=True) if k == 1 else scores.topk(k)
    folded = scores[..., : rows * _COLUMNS].unflatten(-1, (rows, _COLUMNS))
    columns = folded.amax(-2).topk(k, sorted=False).indices
    inside = (columns[..., None] + torch.arange(0, rows * _COLUMNS, _COLUMNS)).flatten(-2)
    tail = torch.arange(rows * _COLUMNS, scores.shape[-1]).expand(*scores.shape[:-1], rest)
    candidates = torch.cat([inside, tail], -1)
    values, chosen = scores.gather(-1, candidates).topk(k)
    return values, candidates.gather(-1, chosen)


def draw(logits: Tensor, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
    """A word from each row's softmax, and its log-probability: ``[..., V] -> [...], [...]``."""
    if reads_values(logits):
        words = _by_rows(lambda rows: _search_cumulative(rows, generator), logits.detach())
        return words, log_probs_of(logits, words)
    # A GPU's parallel cumulative sum isn't monotonic, so it races exponentials, which are never 0.
    log_probs = log_softmax(logits)
    noise = torch.empty_like(log_probs).exponential_(generator=generator)
    words = (log_probs.detach() - noise.log_()).argmax(-1, keepdim=True)
    return words.squeeze(-1), log_probs.gather(-1, words).squeeze(-1)


def _search_cumulative(logits: Tensor, generator: torch.Generator | None) -> Tensor:
    cumulative = log_softmax(logits).exp_().cumsum_(-1)
    uniform = torch.rand(*logits.shape[:-1], 1, dtype=cumulative.dtype, generator=generator)
    # A threshold in (0, total] can't land on an entry of probability zero.
    index = torch.searchsorted(cumulative, (1 - uniform) * cumulative[..., -1:])
    return index.squeeze(-1).clamp_max_(logits.shape[-1] - 1)


def on_real_rows(
    function: Callable[..., Tensor], rows: Tensor, targets: Tensor, mask: Tensor, vocab_size: int
) -> Tensor:
    """``function(rows, targets)`` where the mask is True, and finite elsewhere: ``[...]``."""
    if not (reads_values(rows) and is_eager(targets, mask)):
        return function(rows.where(mask[..., None], 0), targets.where(mask, 0))
    size = max(64, _LOGITS_A_PRODUCT // vocab_size)
    with recurrence():
        real = torch.cat([*map(function, rows[mask].split(size), targets[mask].split(size))])
    return real.new_zeros(mask.shape).masked_scatter(mask, real)


def log_probs_of(logits: Tensor, words: Tensor, label_smoothing: float = 0.0) -> Tensor:
    compute = _LogProbs.apply if reads_values(logits) else _log_probs
    return compute(logits, words, label_smoothing)


def _log_probs(logits: Tensor, words: Tensor, label_smoothing: float) -> Tensor:
    def smoothed(logits: Tensor, words: Tensor) -> Tensor:
        log_probs = log_softmax(logits)
        chosen = log_probs.gather(-1, words[..., None]).squeeze(-1)
        return chosen.lerp(log_probs.mean(-1), label_smoothing) if label_smoothing else chosen

    return _by_rows(smoothed, logits, words)


class _LogProbs(torch.autograd.Function):
    """Writes the gradient, target − softmax, directly; autograd gets there in twice the passes."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, words: Tensor, label_smoothing: float) -> Tensor:
        ctx.save_for_backward(logits, words)
        ctx.label_smoothing = label_smoothing
        return _log_probs(logits, words, label_smoothing).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        logits, words = ctx.saved_tensors
        may_overwrite = is_eager(grad) and not torch.is_grad_enabled()

        def gradient(block: Tensor, words: Tensor, grad: Tensor) -> Tensor:
            probs = block.softmax(-1, dtype=grad.dtype)
            result = probs.mul_(-grad) if may_overwrite else probs * -grad
            if ctx.label_smoothing:
                result += grad * (ctx.label_smoothing / block.shape[-1])
            return result.scatter_add_(-1, words, grad * (1 - ctx.label_smoothing)).to(block.dtype)

        return _by_rows(gradient, logits, words[..., None], grad.unsqueeze(-1)), None, None


def _by_rows(function: Callable[..., Tensor], logits: Tensor, *others: Tensor) -> Tensor:
    """``function(logits, *others)``, which must treat each row of ``[..., V]`` alone."""
    fits_cache = not reads_values(logits) or logits.numel() <= _LOGITS_IN_CACHE or logits.ndim < 2
    if fits_cache or not is_eager(*others):
        return function(logits, *others)
    rows = max(2, _LOGITS_IN_CACHE // logits.shape[-1])
    blocks = (x.flatten(0, logits.ndim - 2).split(rows) for x in (logits, *others))
    return torch.cat([*map(function, *blocks)]).unflatten(0, logits.shape[:-1])
