"""From hidden vectors to the log-probabilities of chosen words.

Probabilities are float32 at least. On the CPU they are made a few rows at a time, so that a
vocabulary-sized float32 tensor never has to leave the cache.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from capblocks.ops.eager import is_eager_cpu
from capblocks.ops.linear import linear
from capblocks.ops.masked import wide_dtype
from capblocks.ops.shapes import check_shape

_LOGITS_IN_CACHE = 2**18


def apply_head(head: nn.Module, hidden: Tensor) -> Tensor:
    """``head(hidden)``, through the tuned product when the head is exactly an ``nn.Linear``."""
    watched = head._forward_hooks or head._forward_pre_hooks or head._backward_hooks
    if type(head) is nn.Linear and not watched and "forward" not in vars(head):
        return linear(hidden, head.weight, head.bias)
    return head(hidden)


def head_logits(head: nn.Module, hidden: Tensor) -> Tensor:
    """The same, in a type with float32's range, so that constraints can be written into them."""
    logits = apply_head(head, hidden)
    return logits.float() if logits.dtype == torch.float16 else logits


def by_rows(function: Callable[..., Tensor], logits: Tensor, *others: Tensor) -> Tensor:
    """``function(logits, *others)`` on widened logits ``[..., V]``. It must treat rows alone."""
    wide, rows = wide_dtype(logits), max(2, _LOGITS_IN_CACHE // logits.shape[-1])
    if not is_eager_cpu(logits) or logits.numel() <= _LOGITS_IN_CACHE or logits.ndim < 2:
        return function(logits.to(wide), *others)
    blocks = (x.flatten(0, logits.ndim - 2).split(rows) for x in (logits, *others))
    parts = [function(block.to(wide), *rest) for block, *rest in zip(*blocks, strict=True)]
    return torch.cat(parts).unflatten(0, logits.shape[:-1])


def log_normalizer(logits: Tensor) -> Tensor:
    """``logsumexp`` over the words, as ``[..., 1]``, by way of the faster fused softmax."""
    return by_rows(lambda x: x.amax(-1, True) - x.log_softmax(-1).amax(-1, True), logits)


def target_log_probs(logits: Tensor, targets: Tensor, label_smoothing: float = 0.0) -> Tensor:
    """Each target's log-probability, in float32 at least: ``[..., V]``, ``[...]`` -> ``[...]``.

    With ``label_smoothing`` ε it is (1 − ε) log p(target) + ε mean(log p).
    """
    check_shape("logits", logits, *targets.shape, "V")
    compute = _TargetLogProbs.apply if is_eager_cpu(logits) else _target_log_probs
    return compute(logits, targets, label_smoothing)


def _target_log_probs(logits: Tensor, targets: Tensor, label_smoothing: float) -> Tensor:
    def smoothed(logits: Tensor, targets: Tensor) -> Tensor:
        log_probs = logits.log_softmax(-1)
        chosen = log_probs.gather(-1, targets[..., None]).squeeze(-1)
        return chosen.lerp(log_probs.mean(-1), label_smoothing) if label_smoothing else chosen

    return by_rows(smoothed, logits, targets)


class _TargetLogProbs(torch.autograd.Function):
    """Writes the gradient, target − softmax, directly; autograd gets there in twice the passes."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, label_smoothing: float) -> Tensor:
        ctx.save_for_backward(logits, targets)
        ctx.label_smoothing = label_smoothing
        return _target_log_probs(logits, targets, label_smoothing).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        logits, targets = ctx.saved_tensors

        def gradient(block: Tensor, targets: Tensor, grad: Tensor) -> Tensor:
            probs = block.softmax(-1)
            result = probs * -grad if torch.is_grad_enabled() else probs.mul_(-grad)
            if ctx.label_smoothing:
                result += grad * (ctx.label_smoothing / block.shape[-1])
            return result.scatter_add_(-1, targets, grad * (1 - ctx.label_smoothing)).to(
                logits.dtype
            )

        return by_rows(gradient, logits, targets[..., None], grad[..., None]), None, None
