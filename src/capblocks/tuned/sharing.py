"""Work that the steps of a recurrent loop share: prepared tensors, and one gradient for all."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor

from capblocks.tuned import private

T = TypeVar("T")


class Store:
    """What one recurrence has prepared. Writing to any of its sources empties it."""

    def __init__(self) -> None:
        self.entries: dict[Hashable, tuple[Any, list[object], Any]] = {}
        self.storages: dict[int, torch.UntypedStorage] = {}

    def get(self, make: Callable[..., T], *arguments: Any) -> T:
        tensors = [x for x in arguments if isinstance(x, Tensor)]
        names = ((id(x), x.requires_grad) if isinstance(x, Tensor) else x for x in arguments)
        key, versions = (make, torch.is_grad_enabled(), *names), [*map(private.version, tensors)]
        if (entry := self.entries.get(key)) is None or entry[1] != versions:
            # Holding the tensors and their storages keeps their ids from being reused.
            entry = self.entries[key] = tensors, versions, make(*arguments)
            self.storages.update((id(s), s) for s in map(Tensor.untyped_storage, tensors))
        return entry[2]

    def notice_write(self, targets: Iterable[Any]) -> None:
        """By storage, since ``.data`` and fused optimisers leave a tensor's version as it was."""
        for target in targets:
            if isinstance(target, list | tuple):
                self.notice_write(target)
            elif isinstance(target, Tensor):
                with suppress(RuntimeError):  # from a tensor that has no storage
                    if id(target.untyped_storage()) in self.storages:
                        self.clear()

    def clear(self) -> None:
        self.entries.clear()
        self.storages.clear()


open_store: ContextVar[Store | None] = ContextVar("open_store", default=None)


def shared(make: Callable[..., T], *arguments: Any) -> T:
    """``make(*arguments)``, called once a recurrence while its tensors are unchanged."""
    store = open_store.get()
    return make(*arguments) if store is None else store.get(make, *arguments)


class Records:
    """What the uses of a tensor leave behind, in their backward, for its deferred gradient."""

    def __init__(self) -> None:
        # A pass that didn't ask for this gradient leaves records that no other may count.
        self._by_pass: dict[int, list[list[Any]]] = defaultdict(list)

    def add(self, *fields: Any) -> None:
        # A record that held on to its graph would keep itself alive.
        detach = not torch.is_grad_enabled()
        record = [
            x.detach() if detach and getattr(x, "requires_grad", False) else x for x in fields
        ]
        self.waiting().append(record)

    def waiting(self) -> list[list[Any]]:
        return self._by_pass[private.backward_pass()]

    def take(self) -> list[list[Any]]:
        """One list for each field."""
        records = self._by_pass.pop(private.backward_pass(), [])
        return [list(field) for field in zip(*records, strict=True)]


def defer_gradients(
    gradients: Callable[..., Sequence[Tensor | None]], *tensors: Tensor
) -> tuple[Sequence[Tensor], Records]:
    """Aliases of ``tensors`` whose gradients are computed once, from what all their uses recorded.

    Each use takes the aliases as inputs and, in its backward, adds a record and returns no
    gradient. Autograd reaches the aliases only after all of their uses, and then calls
    ``gradients`` with one list for each field of the records.
    """
    records = Records()
    is_wanted = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    return _Flush.apply(records, gradients, *tensors) if is_wanted else tensors, records


def joined(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat(tuple(parts)) if len(parts) > 1 else parts[0]


class _Flush(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, records: Records, gradients: Callable, *tensors: Tensor) -> Any:
        ctx.set_materialize_grads(False)
        ctx.records, ctx.gradients = records, gradients
        return tuple(tensor.view_as(tensor) for tensor in tensors)

    @staticmethod
    def backward(ctx: Any, *direct: Tensor | None) -> tuple[Tensor | None, ...]:
        if not (fields := ctx.records.take()):
            return None, None, *direct
        pairs = zip(direct, ctx.gradients(*fields), strict=False)
        return None, None, *(last if early is None else early + last for early, last in pairs)
