"""Work that the steps of a recurrent loop can share."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

T = TypeVar("T")

_shared: ContextVar[dict[Hashable, tuple[Tensor, Any]] | None] = ContextVar("shared", default=None)


@contextmanager
def recurrence() -> Iterator[None]:
    """Mark a loop whose steps use the same weights and the same per-image tensors.

    Inside it, blocks prepare each weight once, and compute its gradient once for all steps, where
    autograd would compute and add one a step. Results differ only by rounding. Teacher forcing and
    every decoding function open one for you; use it around a loop of your own.

    Example:
        >>> from capblocks import AoABlock
        >>> block, x = AoABlock(8), torch.randn(2, 8)
        >>> with recurrence():
        ...     for _ in range(12):
        ...         x = block(x, x)
        >>> x.sum().backward()
    """
    if torch.compiler.is_compiling() or in_recurrence():
        yield
        return
    entries: dict[Hashable, tuple[Tensor, Any]] = {}
    token = _shared.set(entries)
    try:
        # Fused optimisers change weights without marking them as changed.
        with register_optimizer_step_post_hook(lambda *_: entries.clear()):
            yield
    finally:
        _shared.reset(token)


def in_recurrence() -> bool:
    return _shared.get() is not None


def shared(make: Callable[..., T], tensor: Tensor, *options: Hashable) -> T:
    """``make(tensor, *options)``, called once a recurrence while the tensor is unchanged."""
    entries = _shared.get()
    if entries is None:
        return make(tensor, *options)
    version = None if tensor.is_inference() else tensor._version
    key = (make, id(tensor), version, tensor.requires_grad, torch.is_grad_enabled(), options)
    if key not in entries:
        # Holding the tensor keeps its id from being reused.
        entries[key] = tensor, make(tensor, *options)
    return entries[key][1]


class Records:
    """What the uses of a tensor leave behind, in their backward, for its deferred gradient."""

    def __init__(self) -> None:
        self._backward_pass = -1
        self._records: list[list[Any]] = []

    def add(self, *fields: Any) -> None:
        # A record that held on to its graph would keep itself alive.
        detach = not torch.is_grad_enabled()
        record = [x.detach() if detach and isinstance(x, Tensor) else x for x in fields]
        self.waiting().append(record)

    def take(self) -> list[list[Any]]:
        """One list for each field."""
        records, self._records = self.waiting(), []
        return [list(field) for field in zip(*records, strict=True)]

    def waiting(self) -> list[list[Any]]:
        """The records not yet taken."""
        # A pass that didn't ask for this gradient leaves records that the next must not count.
        backward_pass = torch._C._current_graph_task_id()
        if backward_pass != self._backward_pass:
            self._backward_pass, self._records = backward_pass, []
        return self._records


def defer_gradient(tensor: Tensor, gradient: Callable[..., Tensor]) -> tuple[Tensor, Records]:
    """An alias of ``tensor`` whose gradient is computed once, from what all its uses recorded.

    Each use takes the alias as its input and, in its backward, adds a record and returns no
    gradient. Autograd reaches the alias only after all of its uses, and then calls ``gradient``
    with one list for each field of the records.
    """
    records = Records()
    wanted = tensor.requires_grad and torch.is_grad_enabled()
    return _Flush.apply(tensor, records, gradient) if wanted else tensor, records


class _Flush(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, records: Records, gradient: Callable) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.records, ctx.gradient = records, gradient
        return tensor.view_as(tensor)

    @staticmethod
    def backward(ctx: Any, direct: Tensor | None) -> tuple[Tensor | None, None, None]:
        if not (fields := ctx.records.take()):
            return direct, None, None
        deferred = ctx.gradient(*fields)
        return deferred if direct is None else deferred + direct, None, None
