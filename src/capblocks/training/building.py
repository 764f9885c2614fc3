"""Building the model that a run trains, from a class of ours or of the user's."""

import inspect
import json
from collections.abc import Mapping
from functools import partial
from inspect import Parameter
from typing import Annotated, Any

from pydantic import Field

from capblocks.errors import InputError
from capblocks.inference.loading import imported
from capblocks.models import MODELS
from capblocks.settings import Amount, check_names, check_value
from capblocks.training.corpus import Corpus

_SIZES = "vocab_size", "feature_dim", "triplet_vocab_size"
_STARRED = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD


def resolved(model: Any) -> Any:
    """A class in place of its name, which is one of ours or ``package.module:Class``."""
    if not isinstance(model, str):
        return model
    if ":" in model or "." in model:
        return imported(model)
    check_names([model], list(MODELS), "model")
    return MODELS[model]


def reference_name(model: Any) -> str | None:
    """Of a model or a class, if it is one of the reference models."""
    return next((name for name, kind in MODELS.items() if kind in (model, type(model))), None)


def build_model(kind: Any, preset: str, options: Mapping[str, Any], corpus: Corpus) -> Any:
    """A model sized for the corpus, which knows its constructor's arguments."""
    name, is_ours = getattr(kind, "__name__", "the model"), reference_name(kind) is not None
    # A class's own signature may be that of its __new__.
    signature = inspect.signature(partial(kind.__init__, None) if inspect.isclass(kind) else kind)
    parameters = signature.parameters.values()
    defaults = {p.name: p.default for p in parameters if p.kind not in _STARRED}
    labels = corpus.label_vocabulary() if "triplet_vocab_size" in defaults else None
    found = len(corpus.vocabulary), corpus.feature_dim, labels and len(labels)
    sizes = {name: size for name, size in zip(_SIZES, found, strict=True) if size}
    if not (is_open := any(p.kind is p.VAR_KEYWORD for p in parameters)):
        known = [k for k in defaults if k not in (*sizes, "device", "dtype")]
        check_names(options, known, f"{name} option")
    if is_ours:
        _check_reference_options(options, defaults, corpus)
    if presets := getattr(kind, "presets", {}):
        if preset not in presets:
            raise InputError(f"{name} has no preset {preset!r}; choose from {', '.join(presets)}")
        options = {**presets[preset], **options}
    arguments = _arguments(defaults, sizes, options, is_open)
    try:
        json.dumps(arguments)  # they are saved with the model
        model = kind(**arguments)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"can't build {name}: {error}") from error
    if not hasattr(model, "constructor_arguments"):
        model.constructor_arguments = arguments
    model.triplet_vocabulary = labels
    if is_ours and model.head.bias is not None:
        # A bias learns slowly, so without this the first steps would bend the weights to fit it.
        model.head.bias.data.copy_(corpus.log_frequencies())
    return model


def _arguments(
    defaults: dict[str, Any], sizes: dict[str, Any], options: Mapping[str, Any], is_open: bool
) -> dict[str, Any]:
    """With the defaults too, so that changing one never changes a saved model."""
    arguments = {k: x for k, x in defaults.items() if type(x) in (bool, int, float, str)}
    arguments |= {k: x for k, x in sizes.items() if k in defaults} | dict(options)
    spare = {k: x for k, x in sizes.items() if k not in arguments}
    if lacking := [k for k, x in defaults.items() if x is Parameter.empty and k not in arguments]:
        return arguments | dict(zip(lacking, spare.values(), strict=False))  # by other names
    return arguments | spare if is_open and "vocab_size" in spare else arguments


def _check_reference_options(
    options: Mapping[str, Any], defaults: dict[str, Any], corpus: Corpus
) -> None:
    """A reference model's numbers are all sizes or chances."""
    if corpus.feature_dim is None:
        raise InputError("this model takes features [N, D]; other inputs need a model of your own")
    for name, value in options.items():
        size = Annotated[int, Field(ge=int(name not in ("layers", "recompute_above")), lt=2**63)]
        check_value(
            name, {int: size, float: Amount, bool: bool}.get(type(defaults[name]), Any), value
        )
