"""Greedy decoding and sampling: one loop, and two ways of choosing a word."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from capblocks.decoding.attention import attentive_step
from capblocks.decoding.constraints import Constraints
from capblocks.decoding.protocol import Captioner, Decoded, leading_tensor
from capblocks.ops.masked import wide_dtype, zero_padding
from capblocks.ops.trees import map_tensors
from capblocks.tokens import caption_mask
from capblocks.tuned import recurrence, words
from capblocks.tuned.mode import untuned
from capblocks.tuned.unfinished import Rows, steps_while

# From logits [B, G, V] and the tokens so far to the next tokens and their log-probabilities.
Chooser = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


@torch.no_grad()
def greedy(
    model: Captioner,
    inputs: Any,
    constraints: Constraints | None = None,
    *,
    return_attention: bool = False,
    **changes: Any,
) -> Decoded:
    """One caption an image (G = 1), taking the likeliest allowed word at each step.

    Put the model in eval mode first. Other keywords set fields of the :class:`Constraints`.

    Args:
        return_attention: Fill in :attr:`Decoded.attention`.

    Example:
        >>> from capblocks.models import AoANet
        >>> model = AoANet.from_preset("tiny", vocab_size=100, feature_dim=32).eval()
        >>> greedy(model, torch.randn(2, 36, 32), max_length=12).tokens.shape
        torch.Size([2, 1, 12])
    """
    rules = Constraints.of(constraints, changes)

    @untuned
    def likeliest(logits: Tensor, history: Tensor) -> tuple[Tensor, Tensor]:
        log_probs, tokens = words.top_k(rules.apply_(words.log_softmax(logits), history), 1)
        return tokens.squeeze(-1), log_probs.squeeze(-1)

    return _generate(model, inputs, 1, rules, likeliest, return_attention)


def sample(
    model: Captioner,
    inputs: Any,
    samples: int = 1,
    constraints: Constraints | None = None,
    *,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    generator: torch.Generator | None = None,
    return_attention: bool = False,
    **changes: Any,
) -> Decoded:
    """Draw ``samples`` captions an image, with gradients if they are enabled.

    The log-probabilities are those of the distribution drawn from: after the temperature, the
    :class:`Constraints`, ``top_k`` and ``top_p``, in that order. So they can go straight into
    :class:`SCSTLoss`. Other keywords set fields of the ``constraints``.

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
    rules = Constraints.of(constraints, changes)
    if samples < 1 or (top_k is not None and top_k < 1):
        raise ValueError(f"samples and top_k must be at least 1, got {samples} and {top_k}")
    if not temperature > 0:
        raise ValueError(f"temperature must be positive, got {temperature}; for none, use greedy")
    if top_p is not None and not 0 < top_p <= 1:
        raise ValueError(f"top_p must be above 0 and at most 1, got {top_p}")

    @untuned
    def drawn(logits: Tensor, history: Tensor) -> tuple[Tensor, Tensor]:
        logits = logits.to(wide_dtype(logits), copy=temperature == 1)
        logits = logits if temperature == 1 else logits / temperature
        # Autograd needn't see the struck words: with no probability, they get no gradient.
        _truncate_(rules.apply_(logits.detach(), history), top_k, top_p)
        return words.draw(logits, generator)

    return _generate(model, inputs, samples, rules, drawn, return_attention)


def _truncate_(logits: Tensor, top_k: int | None, top_p: float | None) -> None:
    if top_k is None and top_p in (None, 1):
        return
    kept, tokens = words.top_k(logits, min(top_k or logits.shape[-1], logits.shape[-1]))
    if top_p not in (None, 1):
        probs = kept.softmax(-1, dtype=wide_dtype(kept))
        kept = kept.masked_fill(probs.cumsum(-1) - probs >= top_p, -torch.inf)
    logits.fill_(-torch.inf).scatter_(-1, tokens, kept)


def _generate(
    model: Captioner,
    inputs: Any,
    groups: int,
    rules: Constraints,
    chooser: Chooser,
    return_attention: bool,
) -> Decoded:
    step = attentive_step(model) if return_attention else model.step
    with recurrence(inputs):
        memory = model.encode(inputs)
        state, anchor = model.start(memory, groups), leading_tensor(memory)
        tokens = torch.full((anchor.shape[0], groups), rules.bos, device=anchor.device)
        history, rows = tokens[..., None][..., :0], Rows(tokens)

        def unfinished() -> Tensor:
            return (history != rules.eos).all(-1)

        for left in steps_while(unfinished, rules.max_length, tokens, rules.min_length):
            if left is not None:
                memory, (state, tokens, history) = rows.drop(left, memory, (state, tokens, history))
            output, state = step(tokens, state, memory)
            hidden, weights = output if return_attention else (output, None)
            tokens, log_probs = chooser(model.head(hidden), history)
            history = torch.cat([history, tokens[..., None]], -1)
            rows.add((tokens, log_probs, weights))
    tokens, log_probs, attention = rows.stacked(rules.max_length)
    mask = caption_mask(tokens, eos=rules.eos, pad=None)
    log_probs, attention = map_tensors(lambda x: zero_padding(x, mask), (log_probs, attention))
    return Decoded(tokens.where(mask, rules.pad), log_probs, mask, log_probs.sum(-1), attention)
