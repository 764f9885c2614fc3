"""Trading time for memory."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint


def recomputed_when(is_large: Callable[..., bool]) -> Callable[[Callable], Callable]:
    """Decorates a function to run again in the backward pass, for the arguments that are large."""

    def decorate(function: Callable) -> Callable:
        @wraps(function)
        def call(*arguments: Any) -> Any:
            if torch.is_grad_enabled() and is_large(*arguments):
                return checkpoint(function, *arguments, use_reentrant=False)
            return function(*arguments)

        return call

    return decorate
