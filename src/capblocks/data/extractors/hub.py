"""Loading a Hugging Face vision model, and recording exactly which one it is."""

import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from capblocks.data.extractors.pixels import Pixels, colours_of, input_size
from capblocks.errors import InputError, MissingExtraError, import_extra
from capblocks.files import digest, file_digest, read_json
from capblocks.provenance import Source

_GRID = 8
_DETECTOR_SIZE, _REGIONS = 384, 36
_SETTINGS = "config.json", "preprocessor_config.json", "processor_config.json"
_TOKENIZER = "*token*.json", "vocab.*", "merges.txt", "*.model"
# In the order that transformers prefers them.
_WEIGHTS = (
    ("model.safetensors", "model-*.safetensors"),
    ("pytorch_model.bin", "pytorch_model-*.bin"),
)


def hub_settings(name: str, precision: str, progress: bool) -> Source:
    """How to run a Hub model or a local folder: as a detector if it is one, else for its grid."""
    name = str(Path(name).resolve()) if Path(name).is_dir() else name
    with _loading(name, progress) as transformers:
        folder = _folder(name)
        processor = _processor(transformers, folder)
        kinds = read_json(folder / "config.json").get("architectures") or ()
        how: Source
        if any(kind.endswith("ForObjectDetection") for kind in kinds):
            how = {"kind": "detector", "size": [_DETECTOR_SIZE] * 2, "regions": _REGIONS}
        else:
            how = {"kind": "grid", "size": input_size(processor), "grid": _GRID}
        return how | {
            "name": name,
            "revision": None if Path(name).is_dir() else folder.name,
            "digest": _digest(folder),
            "precision": precision,
            "colours": colours_of(Pixels(processor, how["size"])),
        }


def load(
    settings: Source, auto_class: str, progress: bool, hub: dict[str, Any]
) -> tuple[Any, Pixels]:
    """The model that the settings were recorded from, in eval mode, and what makes its pixels."""
    name = settings["name"]
    with _loading(name, progress) as transformers:
        folder = _folder(name, settings.get("revision"), **hub)
        if "digest" not in settings:  # format version 1 recorded its own treatment of pixels
            moments = {"image_mean": settings["mean"], "image_std": settings["std"]}
            processor = transformers.ViTImageProcessorPil(resample=3, **moments)
            pixels = Pixels(processor, [settings["size"]] * 2)
        elif _digest(folder) == settings["digest"]:
            pixels = Pixels(_processor(transformers, folder), settings["size"])
        else:
            raise InputError(
                f"the weights or settings in {name} have changed since it gave the features that "
                "the model was trained on; restore them, or prepare and train again"
            )
        model = _whole(getattr(transformers, auto_class), folder, name, unused="pooler")
    if "pixel_values" not in inspect.signature(vision_part(model).forward).parameters:
        raise InputError(f"{name} is not a vision model")
    return model.eval(), pixels


def vision_part(model: Any) -> Any:
    return getattr(model, "vision_model", model)


def load_image_text(name: str, progress: bool, hub: dict[str, Any]) -> tuple[Any, Any, Any]:
    """A model that embeds both photos and texts, with its image processor and its tokenizer."""
    with _loading(name, progress) as transformers:
        folder = _folder(name, also=_TOKENIZER, **hub)
        model = _whole(transformers.AutoModel, folder, name)
        if not (hasattr(model, "get_image_features") and hasattr(model, "get_text_features")):
            raise InputError(f"{name} doesn't embed both photos and texts, as CLIP and SigLIP do")
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        # Given no files, transformers makes a tokenizer that knows no word.
        if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
            raise InputError(f"{name} has no tokenizer; save the model's processor beside it")
        return model.eval(), _processor(transformers, folder), tokenizer


def _whole(auto_class: Any, folder: Path, name: str, unused: str | None = None) -> Any:
    """A missing weight would make the model's outputs random."""
    model, report = auto_class.from_pretrained(
        folder, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
    )
    if missing := sorted(key for key in report["missing_keys"] if not (unused and unused in key)):
        raise InputError(f"{name} lacks {len(missing)} weights, as {missing[0]}")
    return model


def _folder(name: str, revision: str | None = None, also: tuple[str, ...] = (), **hub: Any) -> Path:
    if Path(name).is_dir():
        return Path(name)
    if Path(name).is_absolute() or name.startswith("."):
        raise InputError(f"there is no vision model's folder at {name}")
    from huggingface_hub import snapshot_download

    for patterns in _WEIGHTS:
        wanted = [*_SETTINGS, *also, *patterns, f"{patterns[0]}.index.json"]
        folder = Path(snapshot_download(name, revision=revision, allow_patterns=wanted, **hub))
        if _weights(folder):
            break
    return folder


def _weights(folder: Path) -> list[Path]:
    found = (sorted(file for one in patterns for file in folder.glob(one)) for patterns in _WEIGHTS)
    return next(filter(None, found), [])


def _digest(folder: Path) -> str:
    settings = [read_json(folder / name) for name in _SETTINGS if (folder / name).exists()]
    for part in settings:  # saving the same model again changes these
        part.pop("transformers_version", None), part.pop("_name_or_path", None)
    return digest([settings, [file_digest(file) for file in _weights(folder)]])


def _processor(transformers: Any, folder: Path) -> Any:
    # Pillow's, so that features don't depend on whether torchvision is installed.
    return transformers.AutoImageProcessor.from_pretrained(
        folder, backend="pil", trust_remote_code=False
    )


@contextmanager
def _loading(name: str, progress: bool) -> Iterator[Any]:
    """transformers, with its report on unused classifier weights silenced."""
    transformers = import_extra("transformers", extra="backbones")
    logging = transformers.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    if hides_bars := logging.is_progress_bar_enabled() and not progress:
        logging.disable_progress_bar()
    try:
        yield transformers
    except InputError:
        raise
    except (ImportError, OSError, ValueError, RuntimeError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        if isinstance(error, ImportError) or "torchvision" in reason:
            extra = "backbones" if re.search("(?i)sentencepiece|protobuf", reason) else "timm"
            raise MissingExtraError(
                f"{name} needs more packages ({' '.join(reason.split()[:12])}…); "
                f"from your capblocks checkout, run: pip install '.[{extra}]'"
            ) from error
        raise InputError(f"can't load the vision model {name}: {reason}") from error
    finally:
        logging.set_verbosity(verbosity)
        if hides_bars:
            logging.enable_progress_bar()
