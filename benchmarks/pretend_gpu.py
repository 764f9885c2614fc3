"""Make PyTorch on a CPU dispatch the operations that it would dispatch on CUDA.

Fake CUDA tensors can't be indexed or differentiated in a CPU build of PyTorch, and have no values
for a loop to branch on. So ordinary tensors say that they are on a GPU, and the operations that
CUDA fuses or autocasts differently are replaced. Shapes and types are right, but values are not.
"""

import warnings
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from unittest.mock import patch

import torch
from torch import Tensor
from torch.library import _scoped_library, fallthrough_kernel
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten

# Where CUDA's autocast differs from the CPU's, as listed in ATen/autocast_mode.h.
LOWERED = "einsum mv addmv lstm_cell gru_cell _thnn_fused_lstm_cell _thnn_fused_gru_cell"
WIDENED = """exp expm1 log log2 log10 log1p reciprocal rsqrt pow softplus logsumexp layer_norm
    native_layer_norm rms_norm group_norm cosine_similarity"""
ACCUMULATED = "softmax log_softmax sum cumsum cumprod linalg_vector_norm"
PROMOTED = "addcmul addcdiv dot tensordot index_put scatter_add"
LEFT_ALONE = "cat stack index_copy"


def _cell(fused, x, hidden, carried, weight_ih, weight_hh, *biases):
    return fused(x @ weight_ih.T, hidden @ weight_hh.T, carried, *biases)


def _attention(query, key, value, mask=None, dropout_p=0.0, *causal, **options):
    """CUDA's kernel includes the dropout, which would send the CPU down an unfused path."""
    return aten.scaled_dot_product_attention.default.decompose(
        query, key, value, mask, 0.0, *causal, **options
    )


def _zeros(like, *widths):
    return tuple(like.new_zeros(len(like), width * like.shape[1]) for width in widths)


def _lstm_backward(grad_hidden, grad_cell, cell, new_cell, workspace, has_bias):
    gates, carried = _zeros(cell, 4, 1)
    return gates, carried, gates.sum(0) if has_bias else None


def _gru_backward(grad, workspace, has_bias):
    gates = _zeros(grad, 3, 3, 1)
    return *gates, *(x.sum(0) if has_bias else None for x in gates[:2])


FUSED = {
    "lstm_cell": lambda x, state, *rest: _cell(aten._thnn_fused_lstm_cell, x, *state, *rest)[:2],
    "gru_cell": lambda x, h, *rest: _cell(aten._thnn_fused_gru_cell, x, h, h, *rest)[0],
    "dropout": lambda x, p, train: aten.native_dropout(x, p, train)[0] if train and p else x,
    "scaled_dot_product_attention": _attention,
}
CUDA_ONLY = {
    "_thnn_fused_lstm_cell": lambda gates, more, cell, *biases: _zeros(cell, 1, 1, 4),
    "_thnn_fused_gru_cell": lambda gates, more, hidden, *biases: _zeros(hidden, 1, 5),
    "_thnn_fused_lstm_cell_backward_impl": _lstm_backward,
    "_thnn_fused_gru_cell_backward": _gru_backward,
}


def _autocast_kernels():
    """Each overload that CUDA autocasts in its own way, with a kernel that does the same."""
    lowered_weight = cache(torch.enable_grad()(Tensor.bfloat16))

    def lower(x):
        reused = x.is_leaf and x.requires_grad and torch.is_autocast_cache_enabled()
        return lowered_weight(x) if reused else x.bfloat16()

    def cast(function, args):
        return tree_map_only(lambda x: getattr(x, "dtype", None) in floats, function, args)

    def accumulate(op, x, *args, **kwargs):
        is_positional = any(a.name == "dtype" and not a.kwarg_only for a in op._schema.arguments)
        if x.dtype == torch.bfloat16 and not (is_positional and len(args) > 1):
            kwargs = {"dtype": torch.float32} | kwargs
        return op(x, *args, **kwargs)

    def promote(op, *args, **kwargs):
        mixed = any(getattr(x, "dtype", None) == torch.float32 for x in args)
        return op(*(cast(Tensor.float, args) if mixed else args), **kwargs)

    floats = torch.float32, torch.bfloat16
    policies = {
        LOWERED: lambda op, *args, **kwargs: op(*cast(lower, args), **kwargs),
        WIDENED: lambda op, *args, **kwargs: op(*cast(Tensor.float, args), **kwargs),
        ACCUMULATED: accumulate,
        PROMOTED: promote,
    }
    for names, policy in policies.items():
        for packet in (getattr(aten, name) for name in names.split()):
            for op in (getattr(packet, overload) for overload in packet.overloads()):
                if _has_cuda_autocast(op):
                    yield op, partial(_below_autocast, policy, op)
    for name in LEFT_ALONE.split():
        yield name, fallthrough_kernel


def _has_cuda_autocast(op):
    known = torch._C._dispatch_has_kernel(op.name())
    return known and op.has_kernel_for_dispatch_key(torch.DispatchKey.AutocastCUDA)


def _below_autocast(function, *args, **kwargs):
    with torch._C._DisableAutocast():
        return _unwatched(function, *args, **kwargs)


def _unwatched(function, *args, **kwargs):
    """CUDA does this work in C++, out of a ``TorchFunctionMode``'s sight."""
    with torch._C.DisableTorchFunction():
        return function(*args, **kwargs)


@contextmanager
def pretending():
    """For one step. It affects every thread, and code that would be compiled runs as written."""
    with ExitStack() as stack:
        library = stack.enter_context(_scoped_library("aten", "IMPL"))
        with warnings.catch_warnings(action="ignore"):  # of each kernel that is replaced
            for name, kernel in FUSED.items():
                library.impl(name, partial(_unwatched, kernel), "AutogradCPU")
            for name, kernel in CUDA_ONLY.items():
                library.impl(name, kernel, "CPU")
            for op, kernel in _autocast_kernels():
                library.impl(op, kernel, "AutocastCPU")
        stack.enter_context(patch.multiple(Tensor, is_cuda=True, is_cpu=False))
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield
