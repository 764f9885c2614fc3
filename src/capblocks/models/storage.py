"""The files of a saved model, named as on the Hugging Face Hub."""

import inspect
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import nn

from capblocks.errors import InputError
from capblocks.files import describes, read_json, read_versioned, replacing, versioned, write_json
from capblocks.outputs import Kind
from capblocks.text import Vocabulary
from capblocks.weights import CONFIG, WEIGHTS, load_weights, read_weights, weight_bytes

VOCABULARY, PREPROCESSING = "vocab.json", "preprocessor_config.json"
_FILES = CONFIG, WEIGHTS, VOCABULARY, PREPROCESSING
MODEL = Kind("a model", lambda folder: describes(folder / CONFIG, "model"), _FILES)


def arguments_of(model: Any) -> dict[str, Any]:
    """Those of its constructor, as far as they are known. An ensemble has only a ``config``."""
    found = getattr(model, "constructor_arguments", getattr(model, "config", None))
    return found if isinstance(found, dict) else {}


def write_model(model: nn.Module, folder: Path) -> None:
    config: dict[str, Any] = {"architecture": type(model).__name__}
    config |= {"arguments": arguments_of(model), "decoding": getattr(model, "decoding", None)}
    words = {name: v and v.to_dict() for name, v in _checked_vocabularies(model).items()}
    folder.mkdir(parents=True, exist_ok=True)
    # No file is replaced until all four have been written. The last, which marks the folder as a
    # model's, then takes its place first.
    with ExitStack() as stack:

        def draft(name: str) -> Path:
            return stack.enter_context(replacing(folder / name))

        write_json(draft(VOCABULARY), words)
        write_json(draft(PREPROCESSING), getattr(model, "preprocessing", None))
        draft(WEIGHTS).write_bytes(weight_bytes(model.state_dict()))
        write_json(draft(CONFIG), versioned("model", config))


def read_model(name_or_path: str | Path, kinds: Sequence[Callable[..., Any]], **hub: Any) -> Any:
    """A saved model in eval mode, built by one of ``kinds``. Its files never name an import."""
    folder = _local_folder(name_or_path, hub)
    config = read_versioned(folder / CONFIG, "model")
    words, preprocessing = read_json(folder / VOCABULARY), read_json(folder / PREPROCESSING)
    if not isinstance(preprocessing, dict | None):
        raise InputError(f"{folder / PREPROCESSING} is damaged: it must hold an object or null")
    weights = read_weights(folder / WEIGHTS)
    try:
        captions, triplets = (
            None if words[name] is None else Vocabulary.from_dict(words[name])
            for name in ("captions", "triplets")
        )
        decoding = config.get("decoding") and dict(config["decoding"])
        architecture, arguments = config["architecture"], config["arguments"]
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{CONFIG} or {VOCABULARY} in {folder} is damaged: {error!r}") from error
    # A function has no say in the name of what it builds.
    kind = next((k for k in kinds if not inspect.isclass(k) or k.__name__ == architecture), None)
    if kind is None:
        raise InputError(
            f"{name_or_path} holds a {architecture}, not a {kinds[0].__name__}; name a class of "
            "your own with --model-class package.module:Class, or as model_class"
        )
    try:
        # Building must not disturb the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            model = kind(**arguments)
        load_weights(model, weights)
        if not hasattr(model, "constructor_arguments"):
            model.constructor_arguments = arguments
        model.vocabulary, model.triplet_vocabulary = captions, triplets
        _checked_vocabularies(model)
    except (TypeError, ValueError, RuntimeError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"the files of {name_or_path} don't fit together: {reason}") from error
    model.preprocessing, model.decoding = preprocessing, decoding
    return model.eval()


def _checked_vocabularies(model: Any) -> dict[str, Vocabulary | None]:
    captions, triplets = (getattr(model, x, None) for x in ("vocabulary", "triplet_vocabulary"))
    sizes = model.head.out_features, arguments_of(model).get("triplet_vocab_size")
    for vocabulary, size in zip((captions, triplets), sizes, strict=True):
        if vocabulary is not None and size is not None and len(vocabulary) != size:
            raise ValueError(f"a vocabulary has {len(vocabulary)} ids where the model has {size}")
    return {"captions": captions, "triplets": triplets}


def _local_folder(name_or_path: str | Path, hub: dict[str, Any]) -> Path:
    path = Path(name_or_path)
    if path.is_dir():
        return path
    # A mistyped local path is never sent to the Hub.
    is_name = isinstance(name_or_path, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name_or_path)
    if not is_name or path.parent.exists():
        raise InputError(f"there is no model folder at {path}")
    from huggingface_hub import snapshot_download

    files = list(_FILES)
    try:
        return Path(snapshot_download(str(name_or_path), allow_patterns=files, **hub))
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{path} is neither a folder nor a model on the Hub: {reason}") from error
