"""From hidden vectors to the log-probabilities of chosen words."""

from typing import Any

import torch
from torch import Tensor, nn

from capblocks.ops.eager import is_eager_cpu
from capblocks.ops.linear import linear
from capblocks.ops.masked import wide_dtype


def apply_head(head: nn.Module, hidden: Tensor) -> Tensor:
    """``head(hidden)``, through the tuned product when the head is exactly an ``nn.Linear``."""
    watched = head._forward_hooks or head._forward_pre_hooks or head._backward_hooks
    if type(head) is nn.Linear and not watched and "forward" not in vars(head):
        return linear(hidden, head.weight, head.bias)
    return head(hidden)


def target_log_probs(logits: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """(1 − ε) log p(target) + ε mean(log p): ``[..., V]``, ``[...]`` -> ``[...]``."""
    if is_eager_cpu(logits):
        return _TargetLogProbs.apply(logits, targets, smoothing)
    return _target_log_probs(logits, targets, smoothing)


def _target_log_probs(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    log_probs = logits.log_softmax(-1, dtype=wide_dtype(logits))
    chosen = log_probs.gather(-1, targets[..., None]).squeeze(-1)
    return chosen.lerp(log_probs.mean(-1), smoothing) if smoothing else chosen


class _TargetLogProbs(torch.autograd.Function):
    """Writes the gradient, target − softmax, directly; autograd gets there in twice the passes."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        ctx.save_for_backward(logits, targets)
        ctx.smoothing = smoothing
        return _target_log_probs(logits, targets, smoothing).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        logits, targets = ctx.saved_tensors
        grad = grad[..., None]
        probs = logits.softmax(-1, dtype=grad.dtype)
        result = probs * -grad if torch.is_grad_enabled() else probs.mul_(-grad)
        if ctx.smoothing:
            result += grad * (ctx.smoothing / logits.shape[-1])
        return result.scatter_add_(-1, targets[..., None], grad * (1 - ctx.smoothing)), None, None
