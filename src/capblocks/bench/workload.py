"""A module and its inputs, placed on a device and ready to be called over and over."""

import copy
import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from capblocks.bench.cases import Inputs
from capblocks.ops.trees import map_tensors, tensors_of
from capblocks.tuned import Replayed

_MOST_COPIES = 256
_CALLS_BEFORE_REPLAY = 3


class Workload:
    """Copies of a module and its inputs, with their floating-point tensors in ``dtype``.

    The backward pass reaches every floating-point input, so that any two modules are given the
    same work. Successive calls rotate through enough copies of the inputs to fill
    ``rotated_bytes``, so that a call doesn't find them in a cache.

    Example:
        >>> work = Workload(nn.Linear(4, 2), (torch.ones(3, 4),), "cpu", torch.float32)
        >>> [tuple(x.shape) for x in work.eager("forward+backward")()]  # output, then gradients
        [(3, 2), (3, 4), (2, 4), (2,)]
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
            return x.detach().to(device, dtype if x.is_floating_point() else x.dtype, copy=True)

        self.module, self._inputs = module, inputs
        self._parameters: list[Tensor] = []
        self._table_bytes = 0
        if isinstance(module, nn.Module):
            self.module = module = copy.deepcopy(module).to(device, dtype)
            self._parameters = list(module.parameters())
            tables = {part.weight for part in module.modules() if isinstance(part, nn.Embedding)}
            self._table_bytes = _bytes(list(tables))

        given = tensors_of(inputs)
        self._input_bytes = _bytes(first := [placed(x) for x in given])
        count = min(math.ceil(rotated_bytes / max(1, self._input_bytes)), _MOST_COPIES)
        copies = [first, *([placed(x) for x in first] for _ in range(count - 1))]
        self._rotation = itertools.cycle(copies)

        self._take_gradients = [x.is_floating_point() for x in given]
        try:
            outputs, leaves = self._tracked(self.module, first)
        except RuntimeError:  # it writes to an input, or has no derivative for one
            self._take_gradients = [x.requires_grad for x in given]
            outputs, leaves = self._tracked(self.module, first)
        self._output_grads = [torch.randn_like(x) if x.requires_grad else None for x in outputs]
        self.passes = dict[str, Callable[..., Any]](forward=self._forward)
        if leaves and any(x.requires_grad for x in outputs):
            self.passes["forward+backward"] = self._forward_backward

    def eager(self, direction: str) -> Callable[[], Any]:
        """One of the ``passes``, as a function that takes no arguments."""
        return self._rotating(partial(self.passes[direction], self.module))

    def compiled(self, direction: str) -> Callable[[], Any]:
        # After a few variants of one module, the compiler would quietly run the rest eagerly.
        torch.compiler.reset()
        module = torch.compile(self.module, dynamic=False)
        return self._rotating(partial(self.passes[direction], module))

    def graphed(self, direction: str) -> Callable[[], Any] | None:
        """``None`` for a pass that can't be replayed as a CUDA graph."""
        buffers = self.module.buffers if isinstance(self.module, nn.Module) else list
        function = partial(self.passes[direction], self.module)
        replayed = Replayed(function, changes=buffers, name=type(self.module).__name__)
        call = self._rotating(replayed)
        for _ in range(_CALLS_BEFORE_REPLAY):
            call()
        return call if replayed.graphs else None

    def least_traffic(self, results: Any) -> int:
        """The bytes that a pass must move: each operand read once, each result written once."""
        # Only a few rows of an embedding table are read.
        return self._input_bytes + _bytes(self._parameters) - self._table_bytes + _bytes(results)

    def _rotating(self, function: Callable[..., Any]) -> Callable[[], Any]:
        return lambda: function(*next(self._rotation))

    @torch.no_grad()
    def _forward(self, module: Callable[..., Any], *tensors: Tensor) -> Any:
        return self._call(module, tensors)

    def _forward_backward(self, module: Callable[..., Any], *tensors: Tensor) -> list[Tensor]:
        outputs, leaves = self._tracked(module, tensors)
        both = zip(outputs, self._output_grads, strict=True)
        roots, grads = zip(*(pair for pair in both if pair[1] is not None), strict=True)
        gradients = torch.autograd.grad(roots, leaves, grads, allow_unused=True)
        return [x.detach() for x in tensors_of([outputs, gradients])]

    @torch.enable_grad()
    def _tracked(
        self, module: Callable[..., Any], tensors: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The outputs, and the inputs and parameters that take gradients."""
        pairs = zip(tensors, self._take_gradients, strict=True)
        inputs = [x.detach().requires_grad_(takes) for x, takes in pairs]
        leaves = [x for x in (*inputs, *self._parameters) if x.requires_grad]
        return tensors_of(self._call(module, inputs)), leaves

    def _call(self, module: Callable[..., Any], tensors: Sequence[Tensor]) -> Any:
        remaining = iter(tensors)
        inputs = map_tensors(lambda _: next(remaining), self._inputs)
        return module(**inputs) if isinstance(inputs, dict) else module(*inputs)


def _bytes(tree: Any) -> int:
    return sum(x.nbytes for x in tensors_of(tree) if not x.is_sparse)
