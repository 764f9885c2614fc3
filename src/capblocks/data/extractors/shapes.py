"""A detector for the built-in scenes, which needs no weights."""

import numpy as np
from PIL import Image

from capblocks.data.extractors.protocol import Extracted
from capblocks.data.extractors.spatial import spatial_triplets
from capblocks.data.scenes import COLOURS, SIZE

_THUMBNAIL = 6
_FEWEST_PIXELS = 50
_COLOUR_TOLERANCE = 40


class ShapeFinder:
    """Finds one shape of each colour. A region's features are its thumbnail and its box."""

    def read(self, photo: Image.Image) -> Image.Image:
        return photo.resize((SIZE, SIZE), Image.Resampling.NEAREST)

    def __call__(self, photos: list[Image.Image]) -> list[Extracted]:
        return list(map(_find, photos))


def _find(photo: Image.Image) -> Extracted:
    channels = np.asarray(photo).transpose(2, 0, 1).astype(np.int16, order="C")
    boxes, labels = [(0, 0, SIZE, SIZE)], ["photo"]
    for colour, rgb in COLOURS.items():
        difference = abs(channels - np.array(rgb, np.int16)[:, None, None])
        ys, xs = (difference.max(0) < _COLOUR_TOLERANCE).nonzero()
        if len(xs) >= _FEWEST_PIXELS:
            boxes.append((xs.min(), ys.min(), xs.max() + 1, ys.max() + 1))
            labels.append(f"{colour} {_shape(xs, ys)}")
    thumbnails = [photo.resize((_THUMBNAIL,) * 2, Image.Resampling.BOX, box) for box in boxes]
    fractions = np.array(boxes, np.float32) / SIZE
    pixels = 1 - np.array(thumbnails).reshape(len(boxes), -1) / 127.5
    features = np.hstack([pixels, 8 * fractions - 4]).astype(np.float16)
    triplets = spatial_triplets(fractions[1:].tolist(), labels[1:], [1.0] * len(labels[1:]))
    return Extracted(features, fractions, labels, triplets)


def _shape(xs: np.ndarray, ys: np.ndarray) -> str:
    height = np.ptp(ys) + 1
    filled = len(xs) / ((np.ptp(xs) + 1) * height)
    if filled > 0.65:
        return "square" if filled > 0.92 else "circle"
    bottom_heavy = (ys.mean() - ys.min()) / height > 0.57
    return "triangle" if bottom_heavy else "diamond"
