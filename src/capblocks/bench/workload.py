"""A module and its inputs, placed on a device and ready to be called over and over."""

import copy
import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from capblocks.bench.cases import Inputs
from capblocks.ops.trees import map_tensors, tensors_of

_MOST_COPIES = 256


class Workload:
    """Copies of a module and its inputs, with their floating-point tensors in ``dtype``.

    Successive calls rotate through enough copies of the inputs to fill ``rotated_bytes``, so that
    a call doesn't find them in a cache. Both passes take ``self.module`` or a compiled form of it.

    Example:
        >>> work = Workload(nn.Linear(4, 2), (torch.ones(3, 4),), "cpu", torch.float32)
        >>> [tuple(x.shape) for x in work.forward_backward(work.module)]  # output, then gradients
        [(3, 2), (2, 4), (2,)]
    """

    def __init__(
        self,
        module: Callable[..., Any],
        inputs: Inputs,
        device: torch.device | str,
        dtype: torch.dtype,
        *,
        rotated_bytes: int = 0,
    ) -> None:
        def placed(x: Tensor) -> Tensor:
            own = x.detach().to(device, dtype if x.is_floating_point() else x.dtype, copy=True)
            return own.requires_grad_(x.requires_grad)

        self.module = module
        self._parameters: list[Tensor] = []
        self._table_bytes = 0
        if isinstance(module, nn.Module):
            self.module = module = copy.deepcopy(module).to(device, dtype)
            self._parameters = list(module.parameters())
            tables = {part.weight for part in module.modules() if isinstance(part, nn.Embedding)}
            self._table_bytes = _bytes(list(tables))

        first = map_tensors(placed, inputs)
        self._input_bytes = _bytes(first)
        count = min(math.ceil(rotated_bytes / max(1, self._input_bytes)), _MOST_COPIES)
        copies = [first, *(map_tensors(placed, first) for _ in range(count - 1))]
        self._rotation = itertools.cycle([(each, self._leaves(each)) for each in copies])

        with torch.enable_grad():
            outputs = tensors_of(_call(self.module, first))
        self._output_grads = [torch.randn_like(x) if x.requires_grad else None for x in outputs]
        self.has_backward = bool(self._leaves(first)) and any(x.requires_grad for x in outputs)

    def forward(self, module: Callable[..., Any]) -> Any:
        """The outputs, as in inference."""
        with torch.no_grad():
            return _call(module, next(self._rotation)[0])

    def forward_backward(self, module: Callable[..., Any]) -> list[Tensor]:
        """The outputs, and gradients for the parameters and inputs that require them."""
        inputs, leaves = next(self._rotation)
        with torch.enable_grad():
            outputs = tensors_of(_call(module, inputs))
        both = zip(outputs, self._output_grads, strict=True)
        roots, grads = zip(*(pair for pair in both if pair[1] is not None), strict=True)
        return [*outputs, *torch.autograd.grad(roots, leaves, grads, allow_unused=True)]

    def least_traffic(self, results: Any) -> int:
        """The bytes that a pass must move: each operand read once, each result written once."""
        # Only a few rows of an embedding table are read.
        return self._input_bytes + _bytes(self._parameters) - self._table_bytes + _bytes(results)

    def _leaves(self, inputs: Inputs) -> list[Tensor]:
        return [x for x in (*tensors_of(inputs), *self._parameters) if x.requires_grad]


def _call(module: Callable[..., Any], inputs: Inputs) -> Any:
    return module(**inputs) if isinstance(inputs, dict) else module(*inputs)


def _bytes(tree: Any) -> int:
    return sum(x.nbytes for x in tensors_of(tree) if not x.is_sparse)
