"""The three sums behind pair scores, each written once for the compiler and for plain PyTorch.

Shapes: pairs ``[B, K, K, R]``, queries ``[B, G, R]``, weight ``[H, R]``, scores and their gradient
``[B, K, K, G, H]``. Each sum runs over terms of shape ``[B, K, K, G, R]``. Compiled, those never
reach memory; uncompiled, they are made a block at a time.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from capblocks.ops.masked import wide_dtype
from capblocks.tuned.compiling import compiled
from capblocks.tuned.conditions import is_cpu_path

_CPU_BLOCK_TERMS = 2**19  # stays in cache
_GPU_BLOCK_TERMS = 2**26


class Kernels(NamedTuple):
    """One way of computing the sums. All take ``(pairs, queries, weight, [grad])``."""

    scores: Callable[..., Tensor]
    query_gradients: Callable[..., Tensor]
    pair_gradient: Callable[..., Tensor]


def _tanh(pairs: Tensor, queries: Tensor, exponential: bool) -> Tensor:
    p, q = pairs[:, :, :, None].to(queries.dtype), queries[:, None, None]
    if exponential:  # given e^2p and e^2q, tanh(p + q) is one multiply-add and one division
        return 1 - 2 / (1 + p * q)
    if not is_cpu_path(p):
        return torch.tanh(p + q)
    return (p + q).mul_(2).sigmoid_().mul(2).sub_(1)  # the CPU's tanh is far slower


def _slopes(tanh: Tensor, weight: Tensor, grad: Tensor) -> Tensor:
    """The gradient of each ``p + q``."""
    if not torch.compiler.is_compiling():
        return torch.ops.aten.tanh_backward(grad @ weight, tanh)
    return sum(grad[..., h, None] * weight[h] for h in range(len(weight))) * (1 - tanh * tanh)


def scores(pairs: Tensor, queries: Tensor, weight: Tensor, *, exponential: bool = False) -> Tensor:
    tanh = _tanh(pairs, queries, exponential)
    if not torch.compiler.is_compiling():
        return tanh @ weight.T
    # The compiler fuses sums of products with what feeds them, but not matrix products.
    return torch.stack([(tanh * row).sum(-1) for row in weight.unbind()], -1)


def query_gradients(
    pairs: Tensor, queries: Tensor, weight: Tensor, grad: Tensor, *, exponential: bool = False
) -> Tensor:
    """``[B, K, G, 1 + H, R]``: each row of pairs' part in the query and weight gradients."""
    tanh = _tanh(pairs, queries, exponential)
    terms = [_slopes(tanh, weight, grad), *(head[..., None] * tanh for head in grad.unbind(-1))]
    return torch.stack([term.sum(2) for term in terms], -2)


def pair_gradient(
    pairs: Tensor, queries: Tensor, weight: Tensor, grad: Tensor, *, exponential: bool = False
) -> Tensor:
    return _slopes(_tanh(pairs, queries, exponential), weight, grad).sum(3)


def plain_gradients(
    pairs: Tensor, queries: Tensor, weight: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Of the pairs, the queries and the weight, from all the terms at once."""
    tanh = _tanh(pairs, queries, exponential=False)
    slopes = (grad @ weight) * (1 - tanh * tanh)
    return slopes.sum(3), slopes.sum((1, 2)), (grad.transpose(-1, -2) @ tanh).sum((0, 1, 2))


def _blockwise(kernel: Callable[..., Tensor], exponential: bool) -> Callable[..., Tensor]:
    def run(pairs: Tensor, queries: Tensor, weight: Tensor, *grad: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return kernel(pairs, queries, weight, *grad, exponential=exponential)
        budget = _CPU_BLOCK_TERMS if is_cpu_path(pairs) else _GPU_BLOCK_TERMS
        rows = max(1, budget // max(1, pairs.shape[2] * queries[0].numel()))
        images = max(1, rows // pairs.shape[1])
        result = None
        for b in range(0, len(pairs), images):
            for i in range(0, pairs.shape[1], rows):
                block = slice(b, b + images), slice(i, i + rows)
                inputs = pairs[block], queries[block[0]], weight, *(g[block] for g in grad)
                part = kernel(*inputs, exponential=exponential)
                if result is None:
                    result = part.new_empty(pairs.shape[:2] + part.shape[2:])
                result[block] = part
        assert result is not None
        return result

    return run


def _fused(kernel: Callable[..., Tensor], exponential: bool) -> Callable[..., Tensor]:
    # The weight's sizes are the rank and the heads.
    return compiled(_blockwise(kernel, exponential), "pair scores", static=2)


@cache
def kernels(*, fused: bool, exponential: bool = False) -> Kernels:
    """The sums, compiled or not. ``exponential`` ones take e^2p and e^2q for p and q."""
    wrap: Any = _fused if fused else _blockwise
    return Kernels(*(wrap(sum_, exponential) for sum_ in (scores, query_gradients, pair_gradient)))


def widened(*tensors: Tensor) -> list[Tensor]:
    """The sums accumulate in float32 at least."""
    return [tensor.to(wide_dtype(tensor)) for tensor in tensors]
