"""Compiling a kernel that can also run as it is."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from capblocks.tuned.mode import untuned
from capblocks.tuned.private import find

_WITHOUT_COMPILER: set[str] = set()


def has_compiler(device: torch.device) -> bool:
    """False once compiling for this kind of device has failed."""
    return device.type in ("cpu", "cuda") and device.type not in _WITHOUT_COMPILER


def compiled(kernel: Callable[..., Tensor], name: str, *, static: int) -> Callable[..., Tensor]:
    """A function of tensors, for any sizes but those of argument ``static``, whose loops unroll."""
    fused = torch.compile(kernel, dynamic=True)
    mark_static, patch = find("_dynamo.mark_static"), find("_dynamo.config.patch")
    failure = find("_dynamo.exc.TorchDynamoException")

    @untuned  # the compiler then sees no mode around it
    def run(*tensors: Tensor) -> Tensor:
        if not (has_compiler(tensors[0].device) and mark_static and patch and failure):
            return kernel(*tensors)
        inputs = [tensor.detach().contiguous() for tensor in tensors]
        mark_static(inputs[static])
        try:
            # Each static size and each axis of size 1 is a variant, and the default allows eight.
            with patch(recompile_limit=256):
                return fused(*inputs)
        except failure as error:
            _WITHOUT_COMPILER.add(tensors[0].device.type)
            reason = str(error).partition("\n")[0]
            warnings.warn(f"{name} run uncompiled, and slower: {reason}", stacklevel=1)
            return kernel(*tensors)

    return run
