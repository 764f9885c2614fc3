"""When the tuned paths may run."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual

from capblocks.tuned import private

_is_static = ContextVar("is_static", default=False)
_will_replay = ContextVar("will_replay", default=False)


@contextmanager
def _setting(flag: ContextVar[bool]) -> Iterator[None]:
    token = flag.set(True)
    try:
        yield
    finally:
        flag.reset(token)


def as_for_a_graph() -> AbstractContextManager[None]:
    """Do the work as a graph will hold it, where kernels count and Python's time doesn't."""
    return _setting(_will_replay)


@contextmanager
def static_shapes() -> Iterator[None]:
    """Take the GPU's path on the CPU, where no shape and no branch depends on a tensor's values.

    It is for testing that path without a GPU.
    """
    with _setting(_is_static):
        yield


def is_cpu_path(tensor: Tensor) -> bool:
    return tensor.is_cpu and (torch.compiler.is_compiling() or not _is_static.get())


def reads_values(tensor: Tensor) -> bool:
    """Whether shapes and branches may depend on this tensor's values, as on a CPU in eager mode.

    Reading one would make a GPU wait, and would break a compiled or recorded graph.
    """
    return is_cpu_path(tensor) and is_eager(tensor)


def waits_for_python(tensors: list[Tensor]) -> bool:
    """Whether these are on a GPU and no graph will replay the work, so Python's time decides."""
    return any(x.is_cuda for x in tensors) and not _will_replay.get()


def fuses_attention(query: Tensor) -> bool:
    """On an image's few regions, the CPU's fused kernel is slower, and has no second derivative."""
    return not is_cpu_path(query)


def is_eager(*tensors: Tensor) -> bool:
    """Whether these are ordinary tensors, and no compiler, tracer or transform is watching."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    if not (private.transforms_are_active and private.is_legacy_batched):
        return False
    return not private.transforms_are_active() and all(map(_is_ordinary, tensors))


def _is_ordinary(tensor: Tensor) -> bool:
    return (
        type(tensor) in (Tensor, nn.Parameter)
        and tensor.layout is torch.strided
        and not (tensor.is_nested or private.is_legacy_batched(tensor))
        and unpack_dual(tensor).tangent is None
    )


def can_defer(*tensors: Tensor) -> bool:
    """Whether a gradient may wait for all of a tensor's uses."""
    return private.backward_pass is not None and is_eager(*tensors)


def may_stand_in(*tensors: Tensor) -> bool:
    """Whether a function of ours may run in place of PyTorch's.

    A checkpoint, which shows by its hooks, is run again in the backward pass. Ours don't stand in
    there, so they mustn't the first time.
    """
    hooks = private.saved_tensor_hooks
    is_known_device = tensors[0].is_cpu or tensors[0].is_cuda
    return is_known_device and can_defer(*tensors) and hooks is not None and hooks(False) is None


def is_stock(layer: nn.Module) -> bool:
    """Whether calling a layer would do nothing but ``F.linear`` on its weight."""
    return (
        type(layer) is nn.Linear
        and type(layer.weight) in (Tensor, nn.Parameter)
        and (torch.compiler.is_compiling() or "forward" not in vars(layer))
        and not private.has_hooks(layer)
    )
