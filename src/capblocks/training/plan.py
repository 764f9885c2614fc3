"""What the loop is asked to do, and what it tells callbacks."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, NamedTuple

from torch import Tensor, nn

from capblocks.hardware import Precision
from capblocks.settings import Amount, Count, CountOrZero, Share, check_fields
from capblocks.weights import save_weights

_MAY_CHANGE = {"accumulate", "checkpoint_seconds", "tensorboard"}


@dataclass(frozen=True, kw_only=True)
class LoopSettings:
    """The keyword settings of :func:`fit`, which are also those of every :class:`Recipe`."""

    schedule: Literal["cosine", "step"] = "cosine"
    """``step`` multiplies the learning rate by ``decay`` every ``decay_every`` epochs."""
    decay: Share = 0.8
    decay_every: Count = 5
    warm_up: Share = 0.03
    """The share of a phase's steps over which the learning rate rises from zero."""
    weight_decay: Amount = 0.0
    """That of the default optimiser, AdamW, on matrices only."""
    average_over: CountOrZero = 0
    """Validate and keep a moving average of the weights over about this many steps."""
    clip_norm: Amount = 1.0
    """0 turns clipping off."""
    patience: Count = 5
    """A phase ends after this many epochs without a better validation score."""
    precision: Precision = "auto"
    """With ``float16`` the loss is scaled, so that small gradients survive."""
    seed: CountOrZero = 0

    accumulate: Count = 1
    """Split each batch into this many passes, to save memory."""
    checkpoint_seconds: Amount = 120.0
    """The time between checkpoints within an epoch. One also ends each epoch."""
    tensorboard: bool = False
    """Log to the run's ``tensorboard`` folder. Needs the ``logs`` extra."""

    def __post_init__(self) -> None:
        check_fields(self)

    def identity(self) -> dict[str, Any]:
        """The settings that a resumed run must keep: all that change what is being learnt."""
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name not in _MAY_CHANGE}

    def rate_factor(self, phase: "Phase", step: int) -> float:
        """The share of the full learning rate that a step takes."""
        done = (step + 0.5) / (phase.epochs * phase.steps)
        if self.schedule == "cosine":
            factor = (1 + math.cos(math.pi * done)) / 2
        else:
            factor = self.decay ** (step // phase.steps // self.decay_every)
        return factor * (min(1, done / self.warm_up) if self.warm_up else 1)


@dataclass(frozen=True, kw_only=True)
class Phase:
    """One objective, fitted with an optimiser of its own."""

    name: str
    objective: nn.Module
    module: nn.Module  # what is trained, averaged and saved
    items: int
    # Reads these items, and returns a job that collates them into one batch or several.
    read: Callable[[list[int]], Callable[[], list[Any]]]
    epochs: int
    batch_size: int
    rate: float
    rate_name: str = "learning_rate"
    passes: int = 1
    buckets: Tensor | None = None  # items with the same number here share batches
    optimizer: Any = None
    own_rate_scale: float = 1.0  # for an optimiser that brings its own learning rates
    begin_epoch: Callable[[int], None] = lambda epoch: None
    validate: Callable[[Any], Mapping[str, Any]] | None = None
    saved_as: str = "model"
    save: Callable[[Any, Path], None] = save_weights

    @property
    def steps(self) -> int:
        """In an epoch."""
        return -(-self.items // self.batch_size)


class Event(NamedTuple):
    """What a callback is told after each step and each epoch. By returning True it stops the run.

    A stopped run has a checkpoint, and the same call resumes it.
    """

    kind: Literal["step", "epoch"]
    phase: str
    epoch: int
    """Within the phase, from 1."""
    step: int
    """The steps that the phase has taken."""
    train: dict[str, Any]
    """The objective's figures. A step's are this process's own, as tensors on the device, so that
    only a callback that reads one waits for a GPU. An epoch's are numbers."""
    val: dict[str, float]
    """An epoch's validation scores."""
    module: nn.Module
    """What is being trained, or its moving average."""
