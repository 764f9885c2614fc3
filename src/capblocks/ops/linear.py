"""``F.linear``, tuned for the CPU and for recurrent loops. Elsewhere it is ``F.linear`` itself."""

import platform
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.backends.cpu import get_cpu_capability

from capblocks.ops.eager import is_eager_cpu
from capblocks.ops.recurrence import defer_gradient, in_recurrence, shared

# Below this many weights, the Python around a product costs more than tuning it saves.
_SMALLEST_TUNED = 2**15
# Enough rows for a weight gradient to run at full speed; waiting for more only holds memory.
_ROWS_A_GRADIENT = 800
_HAS_AVX512 = get_cpu_capability() == "AVX512"


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``x @ weight.T + bias``.

    On x86 CPUs, inside a :func:`recurrence`, the weight is cast and packed once for oneDNN, which
    ships with PyTorch, and one product gives its gradient for many steps. With AVX-512 the other
    products run there too: PyTorch's default for float32 leaves it unused on some processors.
    """
    if not is_eager_cpu(x, weight) or weight.numel() < _SMALLEST_TUNED or x.numel() == 0:
        return F.linear(x, weight, bias)
    if torch.is_autocast_enabled("cpu") and weight.dtype != torch.float64:
        x = x.to(torch.get_autocast_dtype("cpu"))
    elif x.dtype != weight.dtype:
        return F.linear(x, weight, bias)  # for its error
    if not (torch.backends.mkldnn.enabled and _onednn_handles(x.dtype)):
        return F.linear(x, weight, bias)
    prepared = shared(_Weight, weight, x.dtype)
    return _Linear.apply(x, prepared.dense, bias, prepared)


def concatenate(*parts: Tensor) -> Tensor:
    """Join a linear layer's inputs, in the type that autocast is about to give them anyway."""
    device = parts[0].device.type
    if device != "meta" and torch.is_autocast_enabled(device) and parts[0].dtype != torch.float64:
        parts = tuple(part.to(torch.get_autocast_dtype(device)) for part in parts)
    return torch.cat(parts, -1)


@cache
def _onednn_handles(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available() or platform.machine() not in ("x86_64", "AMD64"):
        return False
    return dtype == torch.float32 or (
        dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def _product(x: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """``x @ matrix.T + bias``, for a dense or a packed matrix."""
    differentiated_again = torch.is_grad_enabled()
    if matrix.is_mkldnn or (_HAS_AVX512 and x.dtype == torch.float32 and not differentiated_again):
        return torch.ops.mkldnn._linear_pointwise(x, matrix, bias, "none", [], "")
    return F.linear(x, matrix, bias)


def _weight_gradient(inputs: list[Tensor], grads: list[Tensor]) -> Tensor:
    x, grad = (torch.cat(rows) if len(rows) > 1 else rows[0] for rows in (inputs, grads))
    return _product(grad.T, x.T)


class _Weight:
    """A weight in the type that products run in, packed for them if it will be used again."""

    def __init__(self, weight: Tensor, dtype: torch.dtype) -> None:
        self.dense, self.records = defer_gradient(weight.to(dtype).contiguous(), _weight_gradient)
        pack = torch.ops.mkldnn._reorder_linear_weight
        self.packed = pack(self.dense.detach()) if in_recurrence() else self.dense


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, prepared: _Weight
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.records = prepared.records
        y = _product(x, prepared.packed, None if bias is None else bias.to(x.dtype).contiguous())
        return y.detach()  # a view made in here couldn't be changed in place by the caller

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        rows, grad = x.reshape(-1, x.shape[-1]), grad.reshape(-1, grad.shape[-1]).contiguous()
        grad_x = grad_weight = grad_bias = None
        if ctx.needs_input_grad[0]:
            grad_x = _product(grad, weight.T).view(x.shape)
        if ctx.needs_input_grad[1]:
            records = ctx.records
            records.add(rows, grad)
            if sum(len(waiting) for waiting, _ in records.waiting()) >= _ROWS_A_GRADIENT:
                grad_weight = _weight_gradient(*records.take())
        if ctx.needs_input_grad[2]:
            grad_bias = grad.sum(0)
        return grad_x, grad_weight, grad_bias, None
