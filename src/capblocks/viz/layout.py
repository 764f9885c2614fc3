"""Where an image's regions lie, and which of them stand out. Figures and the report share this."""

from math import isqrt
from typing import NamedTuple

import numpy as np
from PIL import Image

from capblocks.data.readers import open_photo
from capblocks.data.readers.features.regions import grid_boxes
from capblocks.data.readers.photos import Photo, shrunk
from capblocks.inference import Explanation

_MARKED, _FAINT = 3, 0.3  # how many stand out at most, and the least share of the strongest
_EVEN = 0.9  # above this mean share, the order of the weights is noise
_LARGEST_FRACTION = 2  # a detector's boxes may overshoot the photo a little
_BLANK = (225, 227, 232)


class Layout(NamedTuple):
    photo: Image.Image
    boxes: np.ndarray | None  # [N, 4], as fractions of the photo
    grid: tuple[int, int] | None  # rows and columns, if the boxes tile the photo


def lay_out(photo: Image.Image | Photo | str | None, boxes: np.ndarray | None, side: int) -> Layout:
    """Shrink the photo to at most ``side`` pixels, or make a blank one, and place boxes on it."""
    in_pixels = boxes is not None and boxes.max(initial=0) > _LARGEST_FRACTION
    if photo is None:
        size = boxes[:, 2:].max(0).clip(1) if boxes is not None and in_pixels else np.ones(2)
        width, height = np.ceil(size * side / size.max()).astype(int).tolist()
        picture = Image.new("RGB", (width, height), _BLANK)
    else:
        picture = photo.convert("RGB") if isinstance(photo, Image.Image) else open_photo(photo)
        size = np.array(picture.size)
        picture = shrunk(picture, side)
    if boxes is None or not len(boxes):
        return Layout(picture, None, None)
    boxes = (boxes / np.tile(size, 2) if in_pixels else boxes).clip(0, 1)
    return Layout(picture, boxes, _grid(boxes))


def _grid(boxes: np.ndarray) -> tuple[int, int] | None:
    count = len(boxes)
    for few in range(2, isqrt(count) + 1):
        for shape in (few, count // few), (count // few, few):
            if count % few == 0 and np.allclose(boxes, grid_boxes(*shape), atol=0.01):
                return shape
    return None


def relative(weights: np.ndarray) -> np.ndarray:
    """As shares of the strongest."""
    return weights.clip(0) / (weights.max(initial=0) or 1)


def strongest(weights: np.ndarray, top: int = _MARKED) -> list[int]:
    """The few positions that are worth marking, strongest first; none if all are alike."""
    shares = relative(weights)
    if len(shares) > 1 and shares.mean() > _EVEN:
        return []
    return [int(i) for i in np.argsort(-shares, kind="stable")[:top] if shares[i] >= _FAINT]


def strongest_pairs(weights: np.ndarray, top: int = _MARKED) -> list[tuple[int, int, float]]:
    """The same among ``[N, N]``, with their weights. A region's pair with itself is no link."""
    rows, columns = np.nonzero(~np.eye(len(weights), dtype=bool))
    links = weights[rows, columns]
    return [(int(rows[n]), int(columns[n]), float(links[n])) for n in strongest(links, top)]


def described(explanation: Explanation, weight: float, *regions: int) -> str:
    """A region or a pair, as in "cat (62%)" and "region 3 → 7 (5%)"."""
    labels = explanation.labels
    names = " → ".join(str(i if labels is None else labels[i]) for i in regions)
    return f"{'region ' if labels is None else ''}{names} ({percent(weight)})"


def triplet_names(explanation: Explanation) -> list[str]:
    return [" · ".join(map(str, triplet[:3])) for triplet in explanation.triplets or ()]


def percent(weight: float) -> str:
    return f"{weight:.0%}" if weight >= 0.01 else f"{weight:.2%}"
