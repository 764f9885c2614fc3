"""A model, or where it is saved, and what inference needs to know of it."""

import sys
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch

from capblocks.decoding.ensemble import Ensemble
from capblocks.errors import InputError
from capblocks.files import describes
from capblocks.hardware import pick_device
from capblocks.models import CaptionModel
from capblocks.models.storage import CONFIG, arguments_of, read_model
from capblocks.text import Vocabulary


def imported(name: str) -> Any:
    """The class that the user names as ``package.module:Class``."""
    if ":" not in name:
        raise InputError(f"name a class as package.module:Class, not as {name!r}")
    if str(Path.cwd()) not in sys.path:  # python -m would look there, and a script wouldn't
        sys.path.insert(0, str(Path.cwd()))
    try:
        found = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"can't import {name}: {error}") from error
    if not callable(found):
        raise InputError(f"{name} is not a class")
    return found


def load_model(
    model: Any,
    device: torch.device | str | None,
    model_class: Any = None,
    *,
    others: Sequence[type] = (),
    **hub: Any,
) -> Any:
    if not isinstance(model, str | Path):
        return model if device is None else model.to(pick_device(device))
    in_run, device = Path(model) / "model", pick_device(device)
    is_run = in_run.is_dir() and not describes(Path(model) / CONFIG, "model")
    kind = imported(model_class) if isinstance(model_class, str) else model_class
    kinds = CaptionModel.kinds() if kind is None else [kind, *others]
    return read_model(in_run if is_run else model, kinds, **hub).to(device)


def load_ensemble(
    models: Sequence[str | Path], device: torch.device | str | None, model_class: Any = None
) -> Any:
    """Several saved models as one, or a single one as itself."""
    others = CaptionModel.kinds() if len(models) > 1 else []
    members = [load_model(model, device, model_class, others=others) for model in models]
    return members[0] if len(members) == 1 else Ensemble(members)


def vocabulary_of(model: Any) -> Vocabulary:
    if (vocabulary := getattr(model, "vocabulary", None)) is None:
        raise InputError("the model has no vocabulary; set model.vocabulary")
    return vocabulary


def feature_dim_of(model: Any) -> int | None:
    return arguments_of(model).get("feature_dim")
