"""Recognising the user's own parts, so that a run resumes only with those that it began with."""

import random
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from capblocks.files import bytes_digest, digest
from capblocks.models.storage import arguments_of
from capblocks.ops.trees import tensors_of
from capblocks.training.optimizers import optimizer_identity

T = TypeVar("T")


def seeded(action: Callable[[], T], seed: int = 0) -> T:
    """With any random augmentation the same each time."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    return action()


def steady(action: Callable[[], T]) -> T | None:
    """What an action gives, unless it differs each time, and so can't identify anything."""
    return first if (first := seeded(action)) == seeded(action) else None


def tensors_digest(tree: Any) -> str:
    arrays = (x.detach().cpu().float().contiguous().numpy() for x in tensors_of(tree))
    return "".join(map(bytes_digest, arrays))


def module_identity(module: nn.Module, optimizer: Any) -> dict[str, Any]:
    """Never its random weights, which another build of torch may draw differently."""
    return {
        "model": type(module).__name__,
        **{f"model.{option}": value for option, value in arguments_of(module).items()},
        "weight shapes": digest({key: value.shape for key, value in module.state_dict().items()}),
        "optimizer": optimizer_identity(optimizer, module),
    }
