"""How much arithmetic a call does."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry


def count_flops(function: Callable[[], object]) -> int:
    """The floating-point operations in one call's matrix products and convolutions.

    A multiply-add counts as two. The call runs uncompiled, and without the fused attention and
    oneDNN operations that would hide their products.

    Example:
        >>> count_flops(lambda: torch.ones(2, 3) @ torch.ones(3, 5))
        60
    """
    counter = _Counter()
    uncompiled = torch.compiler.set_stance("force_eager")
    with uncompiled, sdpa_kernel(SDPBackend.MATH), _onednn(False), counter:
        function()
    return counter.flops


@contextmanager
def _onednn(enabled: bool) -> Iterator[None]:
    # mkldnn.flags would also reset the precision settings.
    backend: Any = torch.backends.mkldnn
    before, backend.enabled = backend.enabled, enabled
    try:
        yield
    finally:
        backend.enabled = before


class _Counter(TorchDispatchMode):
    """FlopCounterMode's formulas, without its module hooks, which ``autograd.grad`` trips over."""

    flops = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        formula = flop_registry.get(func.overloadpacket)
        if formula is None and torch.is_inference_mode_enabled():
            with self:  # in this mode, operations such as linear arrive whole
                result = func.decompose(*args, **kwargs)
            if result is not NotImplemented:
                return result
        if formula is None:
            return func(*args, **kwargs)
        with _onednn(True):  # a bfloat16 product would crawl without it
            result = func(*args, **kwargs)
        self.flops += formula(*args, **kwargs, out_val=result)
        return result
