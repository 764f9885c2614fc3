"""Seeing each operation that PyTorch runs, in the backward pass too."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

from capblocks.tuned.private import find


def watching(run: Callable[..., Any]) -> AbstractContextManager[Any] | None:
    """A context in which ``run(operation, *args, **kwargs)`` runs each one, or ``None``."""
    base: Any = find("utils._python_dispatch.TorchDispatchMode")
    if base is None:
        return None

    class Watching(base):
        def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            if torch.is_inference_mode_enabled():
                with self:  # in this mode, operations such as linear arrive whole
                    result = func.decompose(*args, **kwargs or {})
                if result is not NotImplemented:
                    return result
            return run(func, *args, **kwargs or {})

    return Watching()
