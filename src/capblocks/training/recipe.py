"""Every setting of a training run, and the presets."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Literal

from pydantic import Field

from capblocks.errors import InputError
from capblocks.inference.decoding import SAVED_WITH_A_MODEL, USUAL, Decoding
from capblocks.losses.scst import Baseline
from capblocks.settings import Amount, Count, CountOrZero, Share, check_names
from capblocks.training.plan import LoopSettings


@dataclass(frozen=True, kw_only=True)
class Recipe(LoopSettings):
    """The keyword settings of :func:`train`, besides those of :class:`LoopSettings`.

    A batch counts the images of one optimiser step, over all processes, each with all its captions.
    """

    xe_epochs: CountOrZero = 10
    xe_batch_size: Count = 32
    xe_rate: Amount = 1e-3
    label_smoothing: Share = 0.1
    scheduled_sampling: Share = 0.0
    """The chance that it reaches in the last epoch, rising evenly from zero."""
    region_dropout: Share = 0.0
    """The share of each image's regions that a step of cross-entropy or SCST leaves out. The rest
    come in random order."""
    attention_weight: Amount = 0.0
    """The weight of the entity and interaction losses, per token; needs ``word_classes``."""

    embedding_epochs: Count = 5
    """This phase runs only for the multi-modal reward, and its batches are never split."""
    embedding_batch_size: Count = 64
    embedding_rate: Amount = 1e-3
    embedding_dim: Count = 512

    scst_epochs: CountOrZero = 1
    scst_batch_size: Count = 32
    scst_rate: Amount = 5e-5
    reward: Literal["cider", "multi-modal", "image-text"] = "cider"
    """The last two add a vision term: an embedding network's, or a pretrained judge's."""
    alpha: Share = 0.7
    standardize: bool = False
    """Whether the two terms are standardised within each image's samples before they are mixed.
    For ``"image-text"``, whose cosines hardly vary beside CIDEr-D, the default is True."""
    samples: Count = 5
    baseline: Baseline = "leave-one-out"
    temperature: Annotated[Amount, Field(gt=0)] = 0.5
    """Of SCST's samples. Below 1 they stay near the captions that decoding will give."""
    scst_dropout: bool = True
    """False draws the samples in eval mode."""

    min_count: Count | None = None
    """Rarer words become UNK. By default 5, or less if over a twentieth of all words would."""
    decoding: Decoding = field(default_factory=Decoding)
    """Set by the names ``beams``, ``max_length``, ``length_penalty``, ``no_repeat_ngram`` and
    ``bad_endings``. It serves validation and SCST, and is saved with the model. By default the
    length fits 99.5% of the training captions; cross-entropy always sees whole captions."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.xe_epochs + self.scst_epochs:
            raise InputError("xe_epochs and scst_epochs are both 0, which leaves nothing to train")
        if self.baseline == "leave-one-out" and self.samples < 2:
            raise InputError("the leave-one-out baseline needs samples of at least 2")

    @classmethod
    def names(cls) -> list[str]:
        return [f.name for f in fields(cls) if f.name != "decoding"] + [*SAVED_WITH_A_MODEL]

    @classmethod
    def of(cls, model: str | None, preset: str, settings: Mapping[str, Any]) -> "Recipe":
        """The preset's recipe for this model, changed by ``settings``."""
        check_names(settings, cls.names(), "setting")
        if preset.startswith("paper"):
            base = _MULTI_MODAL_PAPER
            if model == "context-aware":
                base = _CONTEXT_AWARE_TABLE if preset == "paper-table" else _CONTEXT_AWARE_PAPER
        elif preset == "tiny":
            base = _TINY
        else:
            base = {None: {}, "context-aware": _CONTEXT_AWARE_SMALL}.get(model, _SMALL)
        standardize = settings.get("reward") == "image-text"
        chosen = {**USUAL, "max_length": None, "standardize": standardize, **base, **settings}
        decoding = {name: chosen.pop(name) for name in SAVED_WITH_A_MODEL if name in chosen}
        return cls(**chosen, decoding=Decoding(**decoding))

    def sizes(self, phase: str) -> dict[str, Any]:
        """A phase's epochs, batch size and learning rate."""
        return {x: getattr(self, f"{phase}_{x}") for x in ("epochs", "batch_size", "rate")}

    def phases(self) -> list[str]:
        """Those that will run."""
        embeds = self.scst_epochs and self.reward == "multi-modal"
        names = ["xe", "embedding", "scst"] if embeds else ["xe", "scst"]
        return [name for name in names if self.sizes(name)["epochs"]]

    def identity(self) -> dict[str, Any]:
        settings = super().identity()
        del settings["decoding"]
        return settings | self.decoding.saved()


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
    "samples": 1,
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
_CONTEXT_AWARE_TABLE = _CONTEXT_AWARE_PAPER | {"max_length": 12}
