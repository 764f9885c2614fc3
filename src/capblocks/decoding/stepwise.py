"""Greedy decoding and sampling: one loop, and two ways of choosing a word."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from capblocks.decoding.attention import attentive_step
from capblocks.decoding.constraints import Constraints
from capblocks.decoding.protocol import Captioner, Decoded, leading_tensor
from capblocks.ops import choose
from capblocks.ops.eager import is_eager_cpu
from capblocks.ops.log_probs import by_rows, head_logits, log_normalizer, target_log_probs
from capblocks.ops.masked import wide_dtype, zero_padding
from capblocks.ops.recurrence import recurrence
from capblocks.ops.trees import map_tensors
from capblocks.ops.unfinished import drop_finished, gather_steps, row_numbers

# From logits [B, G, V] and the tokens so far to the next tokens and their log-probabilities.
Chooser = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


@torch.no_grad()
def greedy(
    model: Captioner, inputs: Any, *, return_attention: bool = False, **constraints: Any
) -> Decoded:
    """One caption an image (G = 1), taking the likeliest allowed word at each step.

    Put the model in eval mode first. The other options are those of :class:`Constraints`.

    Args:
        return_attention: Fill in :attr:`Decoded.attention`.

    Example:
        >>> from capblocks.models import AoANet
        >>> model = AoANet.from_preset("tiny", vocab_size=100, feature_dim=32).eval()
        >>> greedy(model, torch.randn(2, 36, 32), max_length=12).tokens.shape
        torch.Size([2, 1, 12])
    """
    rules = Constraints(**constraints)

    def likeliest(logits: Tensor, history: Tensor) -> tuple[Tensor, Tensor]:
        normalizer = log_normalizer(logits)
        best, words = choose.top_k(rules.apply_(logits, history), 1)
        return words.squeeze(-1), (best - normalizer).squeeze(-1)

    return _generate(model, inputs, 1, rules, likeliest, return_attention)


def sample(
    model: Captioner,
    inputs: Any,
    samples: int = 1,
    *,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    generator: torch.Generator | None = None,
    return_attention: bool = False,
    **constraints: Any,
) -> Decoded:
    """Draw ``samples`` captions an image, with gradients if they are enabled.

    The log-probabilities are those of the distribution drawn from: after the temperature, the
    :class:`Constraints`, ``top_k`` and ``top_p``, in that order. So they can go straight into
    :class:`SCSTLoss`.

    Args:
        temperature: Divides the logits.
        top_k: Keep the k likeliest words.
        top_p: Keep the fewest likeliest words whose probabilities reach p.
        generator: The source of the draws, on the model's device.
        return_attention: Fill in :attr:`Decoded.attention`.

    Example:
        >>> from capblocks.models import AoANet
        >>> model = AoANet.from_preset("tiny", vocab_size=100, feature_dim=32)
        >>> drawn = sample(model, torch.randn(2, 36, 32), samples=5, top_p=0.9)
        >>> drawn.tokens.shape, drawn.log_probs.requires_grad
        (torch.Size([2, 5, 20]), True)
    """
    rules = Constraints(**constraints)
    if samples < 1 or (top_k is not None and top_k < 1):
        raise ValueError(f"samples and top_k must be at least 1, got {samples} and {top_k}")
    if not temperature > 0:
        raise ValueError(f"temperature must be positive, got {temperature}; for none, use greedy")
    if top_p is not None and not 0 < top_p <= 1:
        raise ValueError(f"top_p must be above 0 and at most 1, got {top_p}")

    def drawn(logits: Tensor, history: Tensor) -> tuple[Tensor, Tensor]:
        logits = logits.clone() if temperature == 1 else logits.to(wide_dtype(logits)) / temperature
        # Autograd needn't see the struck words: with no probability, they get no gradient.
        _truncate_(rules.apply_(logits.detach(), history), top_k, top_p)
        words = by_rows(lambda rows: choose.draw(rows.softmax(-1), generator), logits.detach())
        return words, target_log_probs(logits, words)

    return _generate(model, inputs, samples, rules, drawn, return_attention)


def _truncate_(logits: Tensor, top_k: int | None, top_p: float | None) -> None:
    if top_k is None and top_p in (None, 1):
        return
    kept, words = choose.top_k(logits, min(top_k or logits.shape[-1], logits.shape[-1]))
    if top_p not in (None, 1):
        probs = kept.softmax(-1, dtype=wide_dtype(kept))
        kept = kept.masked_fill(probs.cumsum(-1) - probs >= top_p, -torch.inf)
    logits.fill_(-torch.inf).scatter_(-1, words, kept)


def _generate(
    model: Captioner,
    inputs: Any,
    groups: int,
    rules: Constraints,
    chooser: Chooser,
    return_attention: bool,
) -> Decoded:
    step = attentive_step(model) if return_attention else model.step
    memory = model.encode(inputs)
    state, anchor = model.start(memory, groups), leading_tensor(memory)
    words = torch.full((anchor.shape[0], groups), rules.bos, device=anchor.device)
    history = words.new_empty(*words.shape, 0)
    unfinished = torch.ones_like(words, dtype=torch.bool)
    steps: list[tuple[Tensor, Tensor, Tensor, Any]] = []
    rows = [row_numbers(words)]
    with recurrence():
        for _ in range(rules.max_length):
            carried = state, words, history, unfinished, rows[-1]
            if steps and is_eager_cpu(unfinished):
                if not unfinished.any():
                    break
                memory, carried = drop_finished(unfinished, memory, carried)
            state, words, history, unfinished, kept = carried
            output, state = step(words, state, memory)
            hidden, weights = output if return_attention else (output, None)
            words, log_probs = chooser(head_logits(model.head, hidden), history)
            history = torch.cat([history, words[..., None]], -1)
            steps.append((words, log_probs, unfinished, weights))
            rows.append(kept)
            unfinished = unfinished & (words != rules.eos)
    tokens, log_probs, mask, attention = gather_steps(steps, rows, rules.max_length)
    log_probs = log_probs.where(mask, 0)
    attention = map_tensors(lambda weights: zero_padding(weights, mask), attention)
    return Decoded(tokens.where(mask, rules.pad), log_probs, mask, log_probs.sum(-1), attention)
