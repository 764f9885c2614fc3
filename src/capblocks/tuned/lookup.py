"""``F.embedding`` for recurrent loops, in which all steps share one table-sized gradient."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capblocks.tuned.conditions import may_stand_in
from capblocks.tuned.sharing import Records, defer_gradients, joined, shared

_PLAIN = {"max_norm": None, "scale_grad_by_freq": False, "sparse": False}


def embedding(
    input: Tensor, weight: Tensor, padding_idx: int | None = None, **options: Any
) -> Tensor:
    learns = torch.is_grad_enabled() and type(weight) is nn.Parameter and weight.requires_grad
    if not (learns and _PLAIN.items() <= options.items() and may_stand_in(input, weight)):
        return F.embedding(input, weight, padding_idx, **options)
    (alias,), records = shared(_deferred, weight, padding_idx)
    return _Lookup.apply(input, alias, records)


def _deferred(table: Tensor, padding_idx: int | None) -> tuple[Sequence[Tensor], Records]:
    size = len(table)
    unlearnt = -1 if padding_idx is None else padding_idx % size

    def gradient(ids: list[Tensor], grads: list[Tensor]) -> list[Tensor]:
        grad = joined(grads)
        grad = grad.to(torch.promote_types(grad.dtype, torch.float32))  # a frequent word's sum
        return [torch.ops.aten.embedding_dense_backward(grad, joined(ids), size, unlearnt, False)]

    return defer_gradients(gradient, table)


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
