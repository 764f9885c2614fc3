"""The files of a saved model, named as on the Hugging Face Hub."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from capblocks.errors import InputError
from capblocks.files import describes, read_json, read_versioned, replacing, versioned, write_json
from capblocks.outputs import Kind, check_output
from capblocks.text import Vocabulary

CONFIG, WEIGHTS = "config.json", "model.safetensors"
VOCABULARY, PREPROCESSING = "vocab.json", "preprocessor_config.json"
_FILES = CONFIG, WEIGHTS, VOCABULARY, PREPROCESSING
MODEL = Kind("a model", lambda folder: describes(folder / CONFIG, "model"), _FILES)


class SavedModel(NamedTuple):
    architecture: str
    config: dict[str, Any]
    weights: dict[str, Tensor]
    vocabulary: Vocabulary | None
    triplet_vocabulary: Vocabulary | None
    preprocessing: dict[str, Any] | None
    decoding: dict[str, Any] | None


def weight_bytes(weights: dict[str, Tensor]) -> bytes:
    from safetensors.torch import save

    # Copies, because safetensors refuses tied weights.
    copies = {name: tensor.cpu().contiguous().clone() for name, tensor in weights.items()}
    return save(copies, metadata={"format": "pt"})


def read_weights(path: Path) -> dict[str, Tensor]:
    from safetensors import SafetensorError
    from safetensors.torch import load

    try:
        return load(path.read_bytes())
    except (OSError, SafetensorError) as error:
        raise InputError(f"can't read {path}: {error}") from error


def write_model(folder: Path, saved: SavedModel) -> None:
    config: dict[str, Any] = {"architecture": saved.architecture, "arguments": saved.config}
    config |= {"decoding": saved.decoding}
    vocabularies = {"captions": saved.vocabulary, "triplets": saved.triplet_vocabulary}
    words = {name: None if v is None else v.to_dict() for name, v in vocabularies.items()}
    check_output(folder, MODEL)
    folder.mkdir(parents=True, exist_ok=True)
    # No file is replaced until all four have been written. The last, which marks the folder as a
    # model's, then takes its place first.
    with ExitStack() as stack:

        def draft(name: str) -> Path:
            return stack.enter_context(replacing(folder / name))

        write_json(draft(VOCABULARY), words)
        write_json(draft(PREPROCESSING), saved.preprocessing)
        draft(WEIGHTS).write_bytes(weight_bytes(saved.weights))
        write_json(draft(CONFIG), versioned("model", config))


def read_model(name_or_path: str | Path, **hub: Any) -> SavedModel:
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
        parts = weights, captions, triplets, preprocessing, decoding
        return SavedModel(config["architecture"], config["arguments"], *parts)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{CONFIG} or {VOCABULARY} in {folder} is damaged: {error!r}") from error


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
