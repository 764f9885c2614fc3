"""Every setting of a training run, and the presets."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from difflib import get_close_matches
from typing import Any, Literal, NamedTuple, get_args

from capblocks.decoding.beam import check_length_penalty
from capblocks.errors import InputError
from capblocks.hardware import Precision
from capblocks.inference.decoding import USUAL
from capblocks.losses.scst import Baseline


class Phase(NamedTuple):
    name: str
    epochs: int
    batch_size: int
    rate: float
    passes: int


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The keyword settings of :func:`train`.

    A batch counts the images of one optimiser step, over all processes, each with all its captions.
    """

    xe_epochs: int = 10
    xe_batch_size: int = 32
    xe_rate: float = 1e-3
    label_smoothing: float = 0.1
    scheduled_sampling: float = 0.0
    """The chance that it reaches in the last epoch, rising evenly from zero."""
    region_dropout: float = 0.0
    """The share of each image's regions that a step of cross-entropy or SCST leaves out. The rest
    come in random order."""
    attention_weight: float = 0.0
    """The weight of the entity and interaction losses, per token; needs ``word_classes``."""

    embedding_epochs: int = 5
    """This phase runs only for the multi-modal reward."""
    embedding_batch_size: int = 64
    embedding_rate: float = 1e-3
    embedding_dim: int = 512

    scst_epochs: int = 1
    scst_batch_size: int = 32
    scst_rate: float = 5e-5
    reward: Literal["cider", "multi-modal"] = "cider"
    alpha: float = 0.7
    samples: int = 5
    baseline: Baseline = "leave-one-out"
    temperature: float = 0.5
    """Of SCST's samples. Below 1 they stay near the captions that decoding will give."""
    scst_dropout: bool = True
    """False draws the samples in eval mode."""

    schedule: Literal["cosine", "step"] = "cosine"
    """``step`` multiplies the rate by ``decay`` every ``decay_every`` epochs."""
    decay: float = 0.8
    decay_every: int = 5
    warm_up: float = 0.03
    """The share of a phase's steps over which the rate rises from zero."""
    weight_decay: float = 0.0
    """AdamW's, on matrices only."""
    average_over: int = 0
    """Validate and keep a moving average of the weights over about this many steps."""
    clip_norm: float = 1.0
    """0 turns clipping off."""
    patience: int = 5
    """A phase ends after this many epochs without a better validation score."""

    min_count: int | None = None
    """Rarer words become UNK. By default 5, or less if over a twentieth of all words would."""
    beams: int = 3
    """For validation, and saved with the model."""
    length_penalty: float = USUAL["length_penalty"]
    """For validation, and saved with the model."""
    max_length: int | None = None
    """The same, and for SCST. By default it fits 99.5% of the training captions. Cross-entropy
    always sees whole captions."""
    precision: Precision = "auto"
    seed: int = 0

    accumulate: int = 1
    """Split each batch of cross-entropy and SCST into this many passes, to save memory."""
    checkpoint_seconds: float = 120.0
    """The time between checkpoints within an epoch. One also ends each epoch."""
    tensorboard: bool = False
    """Log to the run's ``tensorboard`` folder. Needs the ``logs`` extra."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value, name = getattr(self, field.name), field.name
            kind: Any = int if field.type == int | None else field.type
            if value is None and kind is not field.type:
                continue
            if choices := get_args(kind):
                valid, wanted = value in choices, f"one of {', '.join(choices)}"
            elif kind is bool:
                valid, wanted = type(value) is bool, "true or false"
            elif name == "length_penalty":
                valid, wanted = type(value) in (int, float), "a number"
            else:
                low = 1 if kind is int and name not in _MAY_BE_ZERO else 0
                high = 1 if name in _SHARES else 2**32 - 1
                valid = type(value) in (int, kind) and low <= value <= high
                wanted = "a whole number" if kind is int else "a number"
                wanted += f" from {low} to {high:,}"
            if not valid:
                raise InputError(f"{name} must be {wanted}, got {value!r}")
        if not self.xe_epochs + self.scst_epochs:
            raise InputError("xe_epochs and scst_epochs are both 0, which leaves nothing to train")
        check_length_penalty(self.length_penalty)
        if not self.temperature:
            raise InputError("temperature must be above 0")
        if self.baseline == "leave-one-out" and self.samples < 2:
            raise InputError("the leave-one-out baseline needs samples of at least 2")

    @classmethod
    def of(cls, model: str | None, preset: str, settings: Mapping[str, Any]) -> "Recipe":
        """The preset's recipe for this model, changed by ``settings``."""
        check_names(settings, [field.name for field in fields(cls)], "setting")
        if model is None:  # a model chosen by name checks the preset itself
            check_names({preset: None}, ["tiny", "small", "paper"], "preset")
        if preset.startswith("paper"):
            base = _CONTEXT_AWARE_PAPER if model == "context-aware" else _MULTI_MODAL_PAPER
        elif preset == "tiny":
            base = _TINY
        else:
            base = {None: {}, "context-aware": _CONTEXT_AWARE_SMALL}.get(model, _SMALL)
        return cls(**{**base, **settings})

    def phase(self, name: str) -> Phase:
        epochs, size, rate = (
            getattr(self, f"{name}_{x}") for x in ("epochs", "batch_size", "rate")
        )
        # The hinge loss needs its whole batch at once, for the negatives.
        return Phase(name, epochs, size, rate, 1 if name == "embedding" else self.accumulate)

    def phases(self) -> dict[str, Phase]:
        """Those that will run, by name."""
        embeds = self.scst_epochs and self.reward == "multi-modal"
        phases = map(self.phase, ["xe", "embedding", "scst"] if embeds else ["xe", "scst"])
        return {phase.name: phase for phase in phases if phase.epochs}

    def identity(self) -> dict[str, Any]:
        """The settings that a resumed run must keep: all that change what is being learnt."""
        return {name: value for name, value in asdict(self).items() if name not in _MAY_CHANGE}

    def rate(self, phase: Phase, epoch: int, share_done: float) -> float:
        """The learning rate at ``share_done`` of the way through a phase."""
        if self.schedule == "cosine":
            factor = (1 + math.cos(math.pi * share_done)) / 2
        else:
            factor = self.decay ** (epoch // self.decay_every)
        return phase.rate * factor * (min(1, share_done / self.warm_up) if self.warm_up else 1)


def check_names(given: Mapping[str, Any], known: list[str], what: str) -> None:
    for name in given:
        if name not in known:
            close = get_close_matches(name, known, 1)
            hint = f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"
            raise InputError(f"there is no {what} {name!r}; {hint}")


_MAY_BE_ZERO = {"xe_epochs", "scst_epochs", "average_over", "seed"}
_MAY_CHANGE = {"accumulate", "checkpoint_seconds", "tensorboard"}
_SHARES = {"label_smoothing", "scheduled_sampling", "region_dropout", "alpha", "decay", "warm_up"}

# Tuned on Flickr8k. A model of the user's own keeps the defaults, which assume less about it.
_SMALL: dict[str, Any] = {
    "xe_epochs": 8,
    "xe_rate": 4e-3,
    "region_dropout": 0.5,
    "scst_epochs": 8,
    "scst_rate": 3e-4,
    "scst_dropout": False,
    "weight_decay": 0.15,
    "average_over": 100,
}
_CONTEXT_AWARE_SMALL = _SMALL | {"xe_rate": 2e-3}
_TINY: dict[str, Any] = {
    "xe_epochs": 4,
    "xe_rate": 1e-2,
    "label_smoothing": 0.0,
    "embedding_epochs": 2,
    "embedding_rate": 5e-3,
    "embedding_dim": 64,
    "scst_rate": 2e-4,
    "min_count": 1,
}
_MULTI_MODAL_PAPER: dict[str, Any] = {
    "xe_epochs": 50,
    "xe_batch_size": 128,
    "xe_rate": 5e-4,
    "label_smoothing": 0.0,
    "scst_epochs": 30,
    "scst_batch_size": 64,
    "scst_rate": 2e-5,
    "reward": "multi-modal",
    "baseline": "greedy",
    "temperature": 1.0,
    "length_penalty": 0.0,
    "min_count": 5,
    "max_length": 20,
    "schedule": "step",
    "warm_up": 0.0,
}
_CONTEXT_AWARE_PAPER: dict[str, Any] = _MULTI_MODAL_PAPER | {
    "xe_epochs": 32,
    "xe_batch_size": 64,
    "xe_rate": 3e-4,
    "reward": "cider",
    "decay_every": 1,
    "beams": 5,
}
