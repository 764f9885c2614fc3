"""A model, or where it is saved, and what inference needs to know of it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from capblocks.decoding.ensemble import Ensemble
from capblocks.errors import InputError
from capblocks.files import describes
from capblocks.hardware import pick_device
from capblocks.models import CaptionModel
from capblocks.models.storage import CONFIG
from capblocks.text import Vocabulary


def load_model(
    model: CaptionModel | str | Path, device: torch.device | str | None, **hub: Any
) -> CaptionModel:
    if not isinstance(model, str | Path):
        return model if device is None else model.to(pick_device(device))
    in_run = Path(model) / "model"
    is_run = in_run.is_dir() and not describes(Path(model) / CONFIG, "model")
    return CaptionModel.from_pretrained(
        in_run if is_run else model, device=pick_device(device), **hub
    )


def load_ensemble(models: Sequence[str | Path], device: torch.device | str | None) -> Any:
    """Several saved models as one, or a single one as itself."""
    members = [load_model(model, device) for model in models]
    return members[0] if len(members) == 1 else Ensemble(members)


def vocabulary_of(model: Any) -> Vocabulary:
    if (vocabulary := getattr(model, "vocabulary", None)) is None:
        raise InputError("the model has no vocabulary; set model.vocabulary")
    return vocabulary


def feature_dim_of(model: Any) -> int | None:
    return model.config.get("feature_dim") if isinstance(model, CaptionModel | Ensemble) else None
