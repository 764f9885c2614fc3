"""How much arithmetic a call does."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import flop_registry

from capblocks.tuned.watching import watching


def count_flops(function: Callable[[], object]) -> int | None:
    """The floating-point operations in one call's matrix products and convolutions.

    A multiply-add counts as two. The call runs uncompiled, and without the fused attention and
    oneDNN operations that would hide their products. It gives ``None`` if this release of
    PyTorch doesn't let its operations be seen.

    Example:
        >>> count_flops(lambda: torch.ones(2, 3) @ torch.ones(3, 5))
        60
    """
    counts = []

    # FlopCounterMode has the same formulas, but ``autograd.grad`` trips over its module hooks.
    def run(operation: Any, /, *args: Any, **kwargs: Any) -> Any:
        with _onednn(True):  # a bfloat16 product would crawl without it
            result = operation(*args, **kwargs)
        if formula := flop_registry.get(operation.overloadpacket):
            counts.append(formula(*args, **kwargs, out_val=result))
        return result

    if (counter := watching(run)) is None:
        return None
    uncompiled = torch.compiler.set_stance("force_eager")
    with uncompiled, sdpa_kernel(SDPBackend.MATH), _onednn(False), counter:
        function()
    return sum(counts)


@contextmanager
def _onednn(enabled: bool) -> Iterator[None]:
    # mkldnn.flags would also reset the precision settings.
    backend: Any = torch.backends.mkldnn
    before, backend.enabled = backend.enabled, enabled
    try:
        yield
    finally:
        backend.enabled = before
