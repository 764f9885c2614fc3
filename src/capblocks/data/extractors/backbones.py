"""Grid features and detections from Hugging Face vision models."""

from functools import cached_property
from math import isqrt
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from capblocks.data.extractors.hub import load, vision_part
from capblocks.data.extractors.image_text import unit_vectors
from capblocks.data.extractors.inventory import Inventory, packed
from capblocks.data.extractors.protocol import Extracted
from capblocks.data.extractors.spatial import spatial_triplets
from capblocks.data.readers.features.regions import grid_boxes
from capblocks.errors import InputError
from capblocks.hardware import autocast, backbone_precision
from capblocks.provenance import Source

_RELATED_OBJECTS, _CONFIDENT = 10, 0.5
_MOST_SPECIAL_TOKENS = 16


class _HubExtractor:
    auto_class: str

    def __init__(
        self, settings: Source, device: torch.device, progress: bool, hub: dict[str, Any]
    ) -> None:
        self.settings, self.device = settings, device
        model, self.read = load(settings, self.auto_class, progress, hub)
        self.model = vision_part(model).to(device)
        self.forward = self._forward_of(model)

    def _forward_of(self, whole: Any) -> Any:
        return self.model

    @torch.inference_mode()
    def run(self, pixels: list[Tensor], **options: Any) -> Any:
        batch = torch.stack(pixels).to(self.device, memory_format=torch.channels_last)
        with autocast(self.device, backbone_precision(self.device, self.settings.get("precision"))):
            return self.forward(pixel_values=batch, **options)


def _stored(features: Tensor) -> np.ndarray:
    return features.half().cpu().numpy()


class GridBackbone(_HubExtractor):
    """A convolutional network's or a vision transformer's last layer, pooled to a small grid."""

    auto_class = "AutoModel"

    def __call__(self, pixels: list[Tensor]) -> list[Extracted]:
        return self.grids(self.run(pixels, **self._unmasked(len(pixels))))

    def grids(self, output: Any) -> list[Extracted]:
        hidden = output.last_hidden_state.float()
        grids = self._channels_first(hidden) if hidden.ndim == 4 else self._patches(hidden)
        rows, columns = (min(self.settings["grid"], side) for side in grids.shape[2:])
        grids = grids.cpu() if grids.is_mps else grids  # Apple's GPUs can't pool unevenly
        features = _stored(F.adaptive_avg_pool2d(grids, (rows, columns)).flatten(2).mT)
        boxes = grid_boxes(rows, columns)
        return [Extracted(grid, boxes) for grid in features]

    def _unmasked(self, photos: int) -> dict[str, Tensor]:
        """A masked autoencoder shuffles its patches by random noise, and keeps only some."""
        if self.model.config.model_type != "vit_mae":
            return {}
        self.model.config.mask_ratio = 0.0
        rows, columns = self._patch_grid()
        return {"noise": torch.arange(rows * columns, device=self.device).expand(photos, -1)}

    def _patch_grid(self) -> tuple[int, int]:
        patch = getattr(self.model.config, "patch_size", None)
        patch = patch if isinstance(patch, int) else 1
        return self.read.height // patch, self.read.width // patch

    def _channels_first(self, hidden: Tensor) -> Tensor:
        """Channels come last if timm says so, or if only then is the grid shaped like the photo."""
        _, a, b, c = hidden.shape
        aspect = self.read.width / self.read.height
        says_so = getattr(getattr(self.model, "timm_model", None), "output_fmt", None) == "NHWC"
        is_last = says_so or abs(b / a - aspect) < abs(c / b - aspect)
        return hidden.permute(0, 3, 1, 2) if is_last else hidden

    def _patches(self, hidden: Tensor) -> Tensor:
        """Class and register tokens come before the patches."""
        tokens, (rows, columns) = hidden.shape[1], self._patch_grid()
        if not 0 <= tokens - rows * columns <= _MOST_SPECIAL_TOKENS:  # it merges patches
            tokens -= getattr(getattr(self.model, "timm_model", None), "num_prefix_tokens", 0)
            rows = isqrt(tokens * self.read.height // self.read.width)
            columns = rows * self.read.width // self.read.height
        if not 0 <= tokens - rows * columns <= _MOST_SPECIAL_TOKENS:
            raise InputError(f"{self.settings['name']} gives {tokens} tokens, which make no grid")
        return hidden[:, -rows * columns :].mT.unflatten(2, (rows, columns))


class SceneGraphRanker(GridBackbone):
    """From one pass of a model such as SigLIP: its grid, the photo's vector and its triplets."""

    def _forward_of(self, whole: Any) -> Any:
        for name, part in whole.named_children():
            if name != "text_model":
                part.to(self.device)
        return whole.get_image_features

    @cached_property
    def inventory(self) -> Inventory | None:
        """There is none until ``prepare`` has seen all of the training photos."""
        return Inventory.of(self.settings["inventory"]) if "inventory" in self.settings else None

    def __call__(self, pixels: list[Tensor]) -> list[Extracted]:
        output = self.run(pixels)
        vectors = map(packed, unit_vectors(output).numpy())
        return [
            each._replace(vector=x, triplets=self.inventory.ranked(x) if self.inventory else None)
            for each, x in zip(self.grids(output), vectors, strict=True)
        ]


class Detector(_HubExtractor):
    """A DETR-like detector's most confident queries as regions, and their spatial triplets."""

    auto_class = "AutoModelForObjectDetection"

    def __call__(self, pixels: list[Tensor]) -> list[Extracted]:
        output, names = self.run(pixels), self.model.config.id2label
        logits = output.logits.float()
        # DETR has a last class for "no object"; its successors score each class on its own.
        probs = logits.softmax(-1)[..., :-1] if logits.shape[-1] > len(names) else logits.sigmoid()
        confidences, classes = probs.max(-1)
        scores, best = confidences.topk(min(self.settings["regions"], confidences.shape[1]))
        rows = torch.arange(len(pixels), device=best.device)[:, None]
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
