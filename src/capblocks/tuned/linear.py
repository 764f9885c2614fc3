"""``F.linear`` for recurrent loops.

A weight is cast once, and one product gives its gradient for many steps. On x86 CPUs, a weight that
is used again is packed for oneDNN, which ships with PyTorch. With AVX-512 the other products run
there too: PyTorch's default for float32 leaves those instructions unused on some processors.
"""

import platform
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.backends.cpu import get_cpu_capability

from capblocks.tuned import private
from capblocks.tuned.conditions import is_cpu_path, is_eager, may_stand_in
from capblocks.tuned.sharing import defer_gradients, joined, shared

# Enough rows for a weight gradient to run at full speed; waiting for more only holds memory.
_ROWS_A_GRADIENT_ON_A_CPU, _ROWS_A_GRADIENT_ON_A_GPU = 800, 2**14
_FEW_ROWS = 8
_HAS_AVX512 = get_cpu_capability() == "AVX512"
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    parameters = (weight,) if bias is None else (weight, bias)
    # A weight that is computed anew for each call, as a pruned one is, has nothing to share.
    is_kept = (
        type(weight) is type(parameters[-1]) is nn.Parameter and weight.layout is torch.strided
    )
    if not (is_kept and may_stand_in(input)):
        return F.linear(input, weight, bias)
    device = input.device
    lowered = torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type)
    layer, dtype = shared(_Layer, lowered, *parameters), _in_product(input.dtype, lowered)
    if not input.numel() or layer.takes != (input.shape[-1:], dtype, device):
        return F.linear(input, weight, bias)  # mostly for its error
    x = input.to(dtype)
    if torch.is_grad_enabled() and (x.requires_grad or layer.learns):
        return _Linear.apply(layer, x, *layer.parameters)
    return layer(x)


def _in_product(dtype: torch.dtype, lowered: Any) -> torch.dtype:
    """The type that autocast gives an operand."""
    return lowered if lowered and dtype.is_floating_point and dtype != torch.float64 else dtype


def _onednn_handles(x: Tensor) -> bool:
    if not (_HAS_ONEDNN and is_cpu_path(x) and private.onednn_linear and private.onednn_pack):
        return False
    has_bfloat16 = private.onednn_has_bfloat16
    return bool(torch.backends.mkldnn.enabled) and (
        x.dtype == torch.float32 or (x.dtype == torch.bfloat16 and has_bfloat16 and has_bfloat16())
    )


def _gains_unpacked(x: Tensor, matrix: Tensor) -> bool:
    # oneDNN's product has no derivative and no rule for batched gradients.
    is_plain = not torch.is_grad_enabled() and is_eager(x, matrix)
    return is_plain and x.dtype == torch.float32 and _onednn_handles(x)


def _product(x: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """``x @ matrix.T + bias``, for a dense or a packed matrix."""
    if matrix.is_mkldnn or (_HAS_AVX512 and _gains_unpacked(x, matrix)):
        return private.onednn_linear(x, matrix, bias, "none", [], "")
    return F.linear(x, matrix, bias)


def _gradients(wanted: list[bool], inputs: list[Tensor], grads: list[Tensor]) -> list[Any]:
    """Of the weight, and of the bias if there is one."""
    grad = joined(grads)
    of_weight = _product(grad.T, joined(inputs).T) if wanted[0] else None
    return [of_weight, *(grad.sum(0) if is_wanted else None for is_wanted in wanted[1:])]


class _Layer:
    """A weight and its bias, in the type that the products run in."""

    def __init__(self, lowered: Any, *parameters: Tensor) -> None:
        cast = [x.to(_in_product(x.dtype, lowered)).contiguous() for x in parameters]
        weight, *biases = cast
        is_usual = weight.ndim == 2 and weight.is_floating_point()
        is_usual &= all((x.shape, x.dtype) == (weight.shape[:1], weight.dtype) for x in biases)
        self.takes = is_usual and (weight.shape[1:], weight.dtype, weight.device)
        wanted = [x.requires_grad for x in parameters]
        self.learns, self.gradients = any(wanted), partial(_gradients, wanted)
        self.parameters, self.records = defer_gradients(self.gradients, *cast)
        self.operands, self.uses = [x.detach() for x in self.parameters], 0

    def __call__(self, x: Tensor) -> Tensor:
        self.uses += 1
        # So few rows are a step's, which will come again.
        is_due = self.uses == 2 or (self.uses == 1 and x.shape[:-1].numel() <= _FEW_ROWS)
        if is_due and not self.operands[0].is_mkldnn and _onednn_handles(x):
            self.operands[0] = private.onednn_pack(self.operands[0])
        return _product(x, *self.operands)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: _Layer, x: Tensor, weight: Tensor, *_: Tensor) -> Tensor:
        ctx.save_for_backward(x if layer.learns else None, weight)
        ctx.records, ctx.gradients = layer.records, layer.gradients
        ctx.most_rows = _ROWS_A_GRADIENT_ON_A_CPU if is_cpu_path(x) else _ROWS_A_GRADIENT_ON_A_GPU
        return layer(x).detach()  # a view made in here couldn't be changed in place by the caller

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), needed = ctx.saved_tensors, ctx.needs_input_grad
        rows = grad.reshape(-1, grad.shape[-1]).contiguous()
        of_x = _product(rows, weight.T).view(*grad.shape[:-1], -1) if needed[1] else None
        if x is not None:
            ctx.records.add(x.reshape(-1, x.shape[-1]), rows)
            if sum(len(waiting) for waiting, _ in ctx.records.waiting()) >= ctx.most_rows:
                return None, of_x, *ctx.gradients(*ctx.records.take())
        return None, of_x, *(None for _ in needed[2:])
