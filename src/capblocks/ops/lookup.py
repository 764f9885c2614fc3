"""Embedding lookup for recurrent loops."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from capblocks.ops.eager import is_eager
from capblocks.ops.recurrence import Records, defer_gradient, in_recurrence, shared


def lookup(ids: Tensor, table: Tensor) -> Tensor:
    """``table[ids]``. In a :func:`recurrence`, all steps share one table-sized gradient."""
    if not (is_eager(ids, table) and in_recurrence()):
        return F.embedding(ids, table)
    return _Lookup.apply(ids, *shared(_deferred, table))


def _deferred(table: Tensor) -> tuple[Tensor, Records]:
    def gradient(ids: list[Tensor], grads: list[Tensor]) -> Tensor:
        return torch.zeros_like(table).index_add_(0, torch.cat(ids), torch.cat(grads))

    return defer_gradient(table, gradient)


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, ids: Tensor, table: Tensor, records: Records) -> Tensor:
        ctx.save_for_backward(ids)
        ctx.records = records
        return F.embedding(ids, table).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, None]:
        (ids,) = ctx.saved_tensors
        ctx.records.add(ids.flatten(), grad.reshape(-1, grad.shape[-1]))
        return None, None, None
