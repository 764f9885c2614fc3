"""Work that the steps of a recurrent loop share: prepared tensors, and one gradient for all."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from capblocks.tuned import private

T = TypeVar("T")

_MOST_ENTRIES = 2048  # for a recurrence that is left open over many batches


class _Entry(NamedTuple):
    value: Any
    sources: list[Tensor]  # held, so that their ids aren't reused
    versions: list[object]
    has_gradients: bool


def _name(x: Any) -> Hashable:
    if not isinstance(x, Tensor):
        return x
    if x.dtype == torch.bool:  # each step takes its own view of a mask
        return id(x.untyped_storage()), x.storage_offset(), x.shape, x.stride()
    return id(x), x.requires_grad


class Store:
    """What one recurrence has prepared. Writing to any of its sources empties it."""

    def __init__(self) -> None:
        self.entries: dict[Hashable, _Entry] = {}
        self.storages: dict[int, torch.UntypedStorage] = {}

    def get(self, make: Callable[..., T], *arguments: Any) -> T:
        tensors = [x for x in arguments if isinstance(x, Tensor)]
        key, versions = (make, *map(_name, arguments)), [*map(private.version, tensors)]
        entry, has_gradients = self.entries.get(key), torch.is_grad_enabled()
        if entry is None or entry.versions != versions or entry.has_gradients < has_gradients:
            if len(self.entries) >= _MOST_ENTRIES:
                self.clear()
            entry = self.entries[key] = _Entry(make(*arguments), tensors, versions, has_gradients)
            self.storages.update((id(s), s) for s in map(Tensor.untyped_storage, tensors))
        return entry.value

    def notice_write(self, targets: Iterable[Any]) -> None:
        """By storage, since ``.data`` and fused optimisers leave a tensor's version as it was."""
        for target in targets:
            if isinstance(target, list | tuple):
                self.notice_write(target)
            elif isinstance(target, Tensor):
                with suppress(RuntimeError, ValueError):  # from a tensor that has no storage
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


def forget() -> None:
    """Drop all that was prepared from weights, by a recurrence or by autocast."""
    torch.clear_autocast_cache()
    if (store := open_store.get()) is not None:
        store.clear()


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
