"""PyTorch's private names. One that a release lacks is ``None``, which means the plain path."""

from contextlib import suppress
from functools import reduce
from typing import Any

import torch


def find(name: str) -> Any:
    """``torch.NAME``, or ``None``."""
    with suppress(AttributeError):
        return reduce(getattr, name.split("."), torch)


transforms_are_active = find("_C._are_functorch_transforms_active")
is_legacy_batched = find("_C._functorch.is_legacy_batchedtensor")
backward_pass = find("_C._current_graph_task_id")  # −1 outside one
saved_tensor_hooks = find("_C._autograd._top_saved_tensors_default_hooks")

onednn_linear = find("ops.mkldnn._linear_pointwise")
onednn_pack = find("ops.mkldnn._reorder_linear_weight")
onednn_has_bfloat16 = find("ops.mkldnn._is_mkldnn_bf16_supported")
fused_lstm_cell = find("ops.aten._thnn_fused_lstm_cell")
fused_gru_cell = find("ops.aten._thnn_fused_gru_cell")

_HOOKS = "forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks"


def has_hooks(module: torch.nn.Module) -> bool:
    """Whether calling the module may do more than run its ``forward``."""
    every_module = torch.nn.modules.module
    return any(
        getattr(module, f"_{name}", True) or getattr(every_module, f"_global_{name}", True)
        for name in _HOOKS
    )


def version(tensor: torch.Tensor) -> object:
    """Changes when the tensor is written to. Where that can't be known, it changes each time."""
    return None if tensor.is_inference() else getattr(tensor, "_version", object())


def has_cpu_bfloat16() -> bool:
    """Whether the processor has instructions for bfloat16."""
    ask = find("cpu._is_avx512_bf16_supported")
    return bool(ask and ask())
