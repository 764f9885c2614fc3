"""A photo as a model's own image processor would give it, but whole.

A crop would cut off what captions mention, so the photo is squeezed to the size of the crop.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from PIL import Image
from torch import Tensor

from capblocks.provenance import TEST_COLOURS

_USUAL_SIZE = 224  # for a processor that takes photos as they come


class Pixels:
    """From a photo to ``[3, height, width]``."""

    def __init__(self, processor: Any, size: Sequence[int]) -> None:
        self.processor, (self.height, self.width) = processor, size
        self._timm = None
        if hasattr(processor, "data_config"):  # timm's takes no options, but its settings do
            from timm.data import create_transform

            whole = {"crop_mode": "squash", "crop_pct": 1.0}
            self._timm = create_transform(**processor.data_config | whole)

    def __call__(self, photo: Image.Image) -> Tensor:
        if self._timm is not None:
            return self._timm(photo)
        resample = getattr(self.processor, "resample", None)
        resample = Image.Resampling.BILINEAR if resample is None else Image.Resampling(resample)
        resized = photo.resize((self.width, self.height), resample)
        return _pixels(self.processor, resized, do_resize=False, do_center_crop=False)


def input_size(processor: Any) -> list[int]:
    """The height and width that the processor makes of a square photo, without any padding."""
    if hasattr(processor, "data_config"):
        return list(processor.data_config["input_size"][1:])
    processed = partial(_pixels, processor, Image.new("RGB", (_USUAL_SIZE, _USUAL_SIZE)))
    return list(map(min, processed().shape[1:], processed(do_center_crop=False).shape[1:]))


def colours_of(pixels: Pixels) -> list[list[float]]:
    flat = (pixels(Image.new("RGB", (8, 8), colour)) for colour in TEST_COLOURS)
    return [[round(value, 4) for value in photo[:, 0, 0].tolist()] for photo in flat]


def _pixels(processor: Any, photo: Image.Image, **options: Any) -> Tensor:
    pixels = processor(photo, return_tensors="pt", **options).get("pixel_values")
    if pixels is None or pixels.ndim != 4:
        raise ValueError("its processor doesn't give a photo as one grid of pixels")
    return pixels[0]
