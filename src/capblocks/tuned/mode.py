"""Turning the tuned paths on, for any model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar

import torch
import torch.nn.functional as F
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode, handle_torch_function, has_torch_function

from capblocks.tuned.cells import gru_cell, lstm_cell
from capblocks.tuned.conditions import waits_for_python
from capblocks.tuned.dropout import dropout
from capblocks.tuned.linear import linear
from capblocks.tuned.lookup import embedding
from capblocks.tuned.sharing import Store, open_store
from capblocks.tuned.trees import tensors_of

P = ParamSpec("P")
T = TypeVar("T")

STAND_INS: dict[Any, Callable[..., Any]] = {
    F.linear: linear,
    F.embedding: embedding,
    F.dropout: dropout,
    torch.lstm_cell: lstm_cell,
    torch.gru_cell: gru_cell,
}
_OPERATORS = "add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow"
_EXPORTS = "numpy", "__array__", "__dlpack__"
_WRITERS = {"__set__", "__setitem__", *_EXPORTS, *(f"__i{x}__" for x in _OPERATORS)}
# Hooks may change weights during these, and no mode sees what they do.
_BACKWARD = {torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad}


@contextmanager
def recurrence(inputs: Any = None) -> Iterator[None]:
    """Mark a loop whose steps use the same weights and the same per-image tensors.

    Inside it, and in this thread alone, PyTorch's linear layers, embeddings, dropout and recurrent
    cells take our tuned paths. Each weight is prepared once, and its gradient is computed once for
    all steps, where autograd would compute and add one a step. Results differ only by rounding and
    by the numbers that dropout draws. Teacher forcing and every decoding function open one for
    you; use it around a loop of your own.

    Weights may change inside it, except from another thread or through memory that was handed out
    earlier, as to NumPy. ``nn.TransformerEncoder`` computes there as it does in training, so its
    outputs at the padding aren't zeroed.

    Args:
        inputs: Any of the loop's tensors. If they are on a GPU, PyTorch's functions are left alone
            unless the loop is being recorded as a graph, since Python's time is what counts there.

    Example:
        >>> layer, x = torch.nn.Linear(8, 8), torch.randn(2, 8)
        >>> with recurrence():
        ...     for _ in range(12):
        ...         x = layer(x).tanh()
        >>> x.sum().backward()
    """
    if torch.compiler.is_compiling() or open_store.get() is not None:
        yield
        return
    token = open_store.set(store := Store())
    try:
        with nullcontext() if waits_for_python(tensors_of(inputs)) else _Tuning(store):
            yield
    finally:
        open_store.reset(token)


class _Tuning(TorchFunctionMode):
    def __init__(self, store: Store) -> None:
        super().__init__()
        self.store = store

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not is_dynamo_compiling():
            if _writes(func) or (kwargs and _asks_to_write(kwargs)):
                self.store.notice_write((*args, *kwargs.values()))
            elif func in _BACKWARD:
                self.store.clear()
            func = STAND_INS.get(func, func)
        return func(*args, **kwargs)


@lru_cache(maxsize=4096)
def _writes(func: Any) -> bool:
    name = getattr(func, "__name__", "").partition(".")[0]  # an operator's is "mul_.Tensor"
    return name in _WRITERS or (name.endswith("_") and not name.endswith("__"))


def _asks_to_write(kwargs: dict[str, Any]) -> bool:
    return "out" in kwargs or bool(kwargs.get("inplace") or kwargs.get("max_norm"))


def untuned(function: Callable[P, T]) -> Callable[P, T]:
    """For work that touches no weight, which is then spared the mode's look at each operation."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if torch.compiler.is_compiling() or not (open_store.get() and has_torch_function(args)):
            return function(*args, **kwargs)
        return handle_torch_function(function, (), *args, **kwargs)

    return call
