"""Grid features and detections from Hugging Face vision models."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import isqrt
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor

from capblocks.data.extractors.protocol import Extracted
from capblocks.data.extractors.spatial import spatial_triplets
from capblocks.data.readers.features.regions import grid_boxes
from capblocks.errors import InputError, MissingExtraError, import_extra
from capblocks.hardware import autocast

_GRID = 8
_DETECTOR_SIZE, _REGIONS = 384, 36
_RELATED_OBJECTS, _CONFIDENT = 10, 0.5


@contextmanager
def _loading(name: str, progress: bool = False) -> Iterator[Any]:
    """transformers, with its report on unused classifier weights silenced."""
    transformers = import_extra("transformers", extra="backbones")
    logging = transformers.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    if hides_bars := logging.is_progress_bar_enabled() and not progress:
        logging.disable_progress_bar()
    try:
        yield transformers
    except ImportError as error:
        raise MissingExtraError(
            f"{name} needs more packages ({' '.join(str(error).split()[:12])}…); "
            "from your capblocks checkout, run: pip install '.[detector]'"
        ) from error
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"can't load the vision model {name}: {reason}") from error
    finally:
        logging.set_verbosity(verbosity)
        if hides_bars:
            logging.enable_progress_bar()


def hub_settings(name: str) -> dict[str, Any]:
    """How to run a Hub model or a local folder: as a detector if it is one, else for its grid."""
    if (Path(name).is_absolute() or name.startswith(".")) and not Path(name).is_dir():
        raise InputError(f"there is no vision model's folder at {name}")
    with _loading(name) as transformers:
        config, _ = transformers.PretrainedConfig.get_config_dict(name)
        processor, _ = transformers.ImageProcessingMixin.get_image_processor_dict(name)
    normalizes = processor.get("do_normalize", True)
    settings = {
        "name": str(Path(name).resolve()) if Path(name).is_dir() else name,
        "mean": processor.get("image_mean", 0.5) if normalizes else 0.0,
        "std": processor.get("image_std", 0.5) if normalizes else 1.0,
    }
    if any(kind.endswith("ForObjectDetection") for kind in config.get("architectures") or ()):
        return {"kind": "detector", **settings, "size": _DETECTOR_SIZE, "regions": _REGIONS}
    size = processor.get("crop_size") or processor.get("size") or 224
    size = min(side for side in size.values() if side) if isinstance(size, dict) else size
    return {"kind": "grid", **settings, "size": size, "grid": _GRID}


class _HubExtractor:
    auto_class: str

    def __init__(self, settings: dict[str, Any], device: torch.device, progress: bool) -> None:
        self.settings, self.device = settings, device
        with _loading(settings["name"], progress) as transformers:
            model, report = getattr(transformers, self.auto_class).from_pretrained(
                settings["name"],
                dtype=torch.float32,
                trust_remote_code=False,
                output_loading_info=True,
            )
        # The pooler isn't used; any other missing weight would make the features random.
        if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
            raise InputError(f"{settings['name']} lacks {len(missing)} weights, as {missing[0]}")
        self.model = getattr(model, "vision_model", model).to(device).eval()
        if "pixel_values" not in inspect.signature(self.model.forward).parameters:
            raise InputError(f"{settings['name']} is not a vision model")

    @torch.inference_mode()
    def run(self, photos: Sequence[Image.Image]) -> Any:
        # The whole photo is squeezed into the square: a crop would cut off what captions mention.
        size = (self.settings["size"],) * 2
        resized = np.stack([np.asarray(p.resize(size, Image.Resampling.BICUBIC)) for p in photos])
        mean, std = (torch.tensor(self.settings[k], device=self.device) for k in ("mean", "std"))
        pixels = (torch.from_numpy(resized).to(self.device) / 255 - mean) / std
        with autocast(self.device):
            return self.model(pixel_values=pixels.permute(0, 3, 1, 2))


def _stored(features: Tensor) -> np.ndarray:
    return features.half().cpu().numpy()


class GridBackbone(_HubExtractor):
    """A convolutional network's or a vision transformer's last layer, pooled to a small grid."""

    auto_class = "AutoModel"

    def __call__(self, photos: list[Image.Image]) -> list[Extracted]:
        hidden = self.run(photos).last_hidden_state.float()
        if hidden.ndim == 3:
            side = isqrt(hidden.shape[1])  # class and register tokens come before the patches
            hidden = hidden[:, -side * side :].mT.unflatten(2, (side, side))
        side = min(self.settings["grid"], hidden.shape[-1])
        features = _stored(F.adaptive_avg_pool2d(hidden, side).flatten(2).mT)
        boxes = grid_boxes(side, side)
        return [Extracted(grid, boxes) for grid in features]


class Detector(_HubExtractor):
    """A DETR-like detector's most confident queries as regions, and their spatial triplets."""

    auto_class = "AutoModelForObjectDetection"

    def __call__(self, photos: list[Image.Image]) -> list[Extracted]:
        output, names = self.run(photos), self.model.config.id2label
        logits = output.logits.float()
        # DETR has a last class for "no object"; its successors score each class on its own.
        probs = logits.softmax(-1)[..., :-1] if logits.shape[-1] > len(names) else logits.sigmoid()
        confidences, classes = probs.max(-1)
        scores, best = confidences.topk(min(self.settings["regions"], confidences.shape[1]))
        rows = torch.arange(len(photos), device=best.device)[:, None]
        centres, sizes = output.pred_boxes.float()[rows, best].chunk(2, -1)
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], -1).clamp(0, 1).cpu().numpy()
        features = _stored(output.last_hidden_state[:, -logits.shape[1] :][rows, best])
        extracted = []
        for b, (confidence, found) in enumerate(
            zip(scores.tolist(), classes[rows, best].tolist(), strict=True)
        ):
            labels = [names[index].lower() for index in found]
            sure = sum(score >= _CONFIDENT for score in confidence[:_RELATED_OBJECTS])
            triplets = spatial_triplets(boxes[b, :sure].tolist(), labels[:sure], confidence[:sure])
            extracted.append(Extracted(features[b], boxes[b], labels, triplets))
        return extracted
