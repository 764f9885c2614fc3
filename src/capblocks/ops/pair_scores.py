"""Additive attention scores over all pairs of regions, without a tensor of pairs × queries."""

from functools import cached_property
from typing import Any, Literal, cast

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from capblocks.ops import pair_kernels
from capblocks.ops.masked import wide_dtype
from capblocks.ops.pair_kernels import Kernels, kernels, widened
from capblocks.ops.shapes import check_shape
from capblocks.tuned.compiling import has_compiler
from capblocks.tuned.conditions import can_defer, is_eager, is_stock, reads_values
from capblocks.tuned.sharing import defer_gradients, shared

Backend = Literal["auto", "plain", "compiled", "triton"]

# The smallest tables of pairs that repay the compiler's seconds, with and without gradients.
_FUSED_TRAINING, _FUSED_INFERENCE = 2**21, 2**25
# Within ±40, e^2x is a normal float32. A product of two may still overflow, which gives tanh = 1.
_EXPONENTIAL_RANGE = 40.0
_SATURATED = 20.0  # from here on, tanh is 1 even in float64


def pair_scores(
    pairs: Tensor, queries: Tensor, weight: Tensor, *, backend: Backend = "auto"
) -> Tensor:
    r"""Score every pair of regions against every query.

    .. math:: e_{h,g,i,j} = \sum_r W_{h,r} \tanh(p_{i,j,r} + q_{g,r})

    Nothing of size ``[B, G, K, K, R]`` is kept for the backward pass, or made whole in either pass.

    Args:
        pairs: ``[B, K, K, R]``.
        queries: ``[B, G, R]``.
        weight: ``[H, R]``.
        backend: ``"auto"`` is ``"compiled"`` for large inputs and ``"plain"`` for small ones.
            ``"triton"`` is the hand-written GPU kernel.

    Returns:
        ``[B, H, G, K, K]``, in float32 or float64.

    Example:
        >>> pair_scores(torch.ones(2, 3, 3, 8), -torch.ones(2, 5, 8), torch.ones(4, 8)).shape
        torch.Size([2, 4, 5, 3, 3])
    """
    check_shape("weight", weight, "H", "R")
    check_shape("pairs", pairs, "B", "K", "K", weight.shape[1])
    check_shape("queries", queries, pairs.shape[0], "G", weight.shape[1])
    with torch.autocast(pairs.device.type if not pairs.is_meta else "cpu", enabled=False):
        if can_defer(pairs, queries, weight) and pairs.numel() and queries.numel():
            table = shared(_Table, pairs, weight, backend)
            scores = _PairScores.apply(table.alias, *widened(queries), table.weight, table)
        elif torch.compiler.is_compiling() and torch.is_grad_enabled():
            operands = pairs, *widened(queries, weight)
            scores = checkpoint(pair_kernels.scores, *operands, use_reentrant=False)
        else:
            scores = pair_kernels.scores(pairs, *widened(queries, weight))
    return rearrange(scores, "b i j g h -> b h g i j")


def layer_pair_scores(layer: nn.Module, pairs: Tensor, queries: Tensor, backend: Backend) -> Tensor:
    """:func:`pair_scores` with a linear layer's weight.

    A layer that has been hooked, pruned, wrapped or replaced is called, on all the terms at once.
    """
    if is_stock(layer) and layer.bias is None:
        return pair_scores(pairs, queries, cast(Tensor, layer.weight), backend=backend)
    terms = torch.tanh(pairs[:, None] + queries[:, :, None, None])
    return rearrange(layer(terms), "b g i j h -> b h g i j")


def _magnitude(x: Tensor) -> float:
    low, high = torch.aminmax(x)
    return float(torch.maximum(-low, high))


def _clamping_is_exact(*magnitudes: float) -> bool:
    """Whether nothing is out of range, or one side is too small to bring the other back from it."""
    small = _EXPONENTIAL_RANGE - _SATURATED
    return all(m <= _EXPONENTIAL_RANGE for m in magnitudes) or any(m <= small for m in magnitudes)


def _exponentials(x: Tensor) -> Tensor:
    return x.to(wide_dtype(x)).clamp(-_EXPONENTIAL_RANGE, _EXPONENTIAL_RANGE).mul_(2).exp_()


class _Table:
    """One batch's pairs, with what all steps over them share."""

    def __init__(self, pairs: Tensor, weight: Tensor, backend: Backend) -> None:
        if backend == "auto":
            training = torch.is_grad_enabled() and (pairs.requires_grad or weight.requires_grad)
            large = pairs.numel() >= (_FUSED_TRAINING if training else _FUSED_INFERENCE)
            # By size alone: a checkpointed step must choose the same way when it is run again.
            backend = "compiled" if large and has_compiler(pairs.device) else "plain"
        elif backend not in ("plain", "compiled", "triton"):
            raise ValueError(f"backend must be auto, plain, compiled or triton, got {backend!r}")
        self.backend = backend
        self.pairs = pairs.detach()
        (self.weight,) = widened(weight)
        (self.alias,), self.records = defer_gradients(_pair_gradient, pairs)

    @cached_property
    def magnitude(self) -> float:
        return _magnitude(self.pairs)

    @cached_property
    def exponentials(self) -> Tensor:
        return _exponentials(self.pairs)

    def operands(self, queries: Tensor) -> tuple[Kernels, Tensor, Tensor]:
        """The kernels to use for these queries, and the pairs and queries in the form they take."""
        if self.backend == "triton":
            from capblocks.ops.pair_triton import TRITON_KERNELS

            return TRITON_KERNELS, self.pairs, queries
        fused = self.backend == "compiled"
        # A GPU has a fast tanh, and checking the range there would stall the host.
        may_check = fused and reads_values(queries)
        if may_check and _clamping_is_exact(self.magnitude, _magnitude(queries)):
            return kernels(fused=True, exponential=True), self.exponentials, _exponentials(queries)
        return kernels(fused=fused), self.pairs, queries


def _pair_gradient(
    used: list[Kernels],
    pairs: list[Tensor],
    queries: list[Tensor],
    weights: list[Tensor],
    grads: list[Tensor],
) -> list[Tensor]:
    """All steps' queries as one group, so that the table-sized gradient is written once."""
    parts = []
    for kind in dict.fromkeys(used):
        steps = [step for step, other in enumerate(used) if other is kind]
        all_queries = torch.cat([queries[step] for step in steps], 1)
        all_grads = torch.cat([grads[step] for step in steps], 3)
        parts.append(kind.pair_gradient(pairs[steps[0]], all_queries, weights[0], all_grads))
    return [sum(parts[1:], parts[0])]


class _PairScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pairs: Tensor, queries: Tensor, weight: Tensor, table: _Table) -> Tensor:
        ctx.kernels, *operands = table.operands(queries)
        ctx.records = table.records
        ctx.save_for_backward(pairs, queries, weight, *operands)
        return ctx.kernels.scores(*operands, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, Tensor, None]:
        pairs, queries, weight, *operands = ctx.saved_tensors
        # The kernels have no derivatives of their own, and take one gradient at a time.
        if torch.is_grad_enabled() or not is_eager(grad):
            return *pair_kernels.plain_gradients(pairs, queries, weight, grad), None
        operands += weight, grad.contiguous()
        if ctx.needs_input_grad[0]:
            ctx.records.add(ctx.kernels, *operands)
        gradients = ctx.kernels.query_gradients(*operands).sum(1)
        return None, gradients[:, :, 0], gradients[:, :, 1:].sum((0, 1)), None
