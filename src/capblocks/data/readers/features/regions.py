"""What every feature format is read into, and the checks that they share."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from capblocks.data.readers.limits import MAX_REGIONS
from capblocks.errors import InputError

# In order of preference: a file that has `z` keeps only a pooled vector under `x`.
FEATURE_NAMES = ("att_feat", "feat", "z", "features", "x", "arr_0")
_BOX_NAMES = ("boxes", "bbox")


class Regions(NamedTuple):
    """One image's regions.

    Attributes:
        features: [N, D], float16 if stored so and otherwise float32.
        boxes: [N, 4] float32, as x1, y1, x2, y2 in the file's own units, if it has them. A grid
            without any gets its cells'.
    """

    features: np.ndarray
    boxes: np.ndarray | None


class Entry(NamedTuple):
    """An image found in a store. Only images that are wanted pay for `load`."""

    name: str
    where: str
    load: Callable[[], Regions]


def grid_boxes(rows: int, columns: int) -> np.ndarray:
    """The boxes of a grid's cells, row by row, as fractions of the photo.

    Example:
        >>> grid_boxes(1, 2).tolist()
        [[0.0, 0.0, 0.5, 1.0], [0.5, 0.0, 1.0, 1.0]]
    """
    y, x = np.divmod(np.arange(rows * columns), columns)
    return (np.stack([x, y, x + 1, y + 1], 1) / [columns, rows, columns, rows]).astype(np.float32)


def named_regions(arrays: Mapping[str, Any], where: str) -> Regions:
    """Pick the features and boxes out of an npz file or an HDF5 group."""
    features = next((arrays[name] for name in FEATURE_NAMES if name in arrays), None)
    if features is None:
        raise InputError(
            f"{where}: no array is named {' or '.join(FEATURE_NAMES)}; found {list(arrays)!r:.120}"
        )
    boxes = next((arrays[name] for name in _BOX_NAMES if name in arrays), None)
    return checked_regions(features, boxes, where)


def checked_regions(features: Any, boxes: Any, where: str) -> Regions:
    """Check and load arrays. Those that are still on disk are refused by shape, unread."""
    layout = _shape(features, "features", where)
    count = _region_count(layout, where)
    dtype = np.float16 if features.dtype == np.float16 else np.float32
    features = _finite(features, dtype, "features", where).reshape(count, -1)
    if boxes is None:
        is_grid = len(layout) > 2 and min(layout[-3:-1]) > 1
        return Regions(features, grid_boxes(*layout[-3:-1]) if is_grid else None)
    shape = _shape(boxes, "boxes", where)
    if shape[-1:] != (4,) or math.prod(shape) != count * 4:
        raise InputError(f"{where}: {count} regions need boxes of shape ({count}, 4), not {shape}")
    return Regions(features, _finite(boxes, np.float32, "boxes", where).reshape(count, 4))


def _shape(array: Any, role: str, where: str) -> tuple[int, ...]:
    if not hasattr(array, "dtype") or array.dtype.kind not in "fiu":
        raise InputError(f"{where}: the {role} aren't an array of real numbers")
    return tuple(array.shape or ())


def _region_count(shape: tuple[int, ...], where: str) -> int:
    if len(shape) == 4 and shape[0] == 1:
        shape = shape[1:]
    if len(shape) not in (2, 3) or 0 in shape:
        raise InputError(
            f"{where}: expected features of shape (regions, width) or (rows, columns, width), "
            f"found {shape}"
        )
    if len(shape) == 3 and shape[0] > max(shape[1:]):
        raise InputError(f"{where}: the grid {shape} looks channels-first; save it channels-last")
    count = math.prod(shape[:-1])
    if count > MAX_REGIONS:
        raise InputError(
            f"{where}: features of shape {shape} make {count:,} regions; "
            f"the limit for an image is {MAX_REGIONS:,}"
        )
    return count


def _finite(array: Any, dtype: type, role: str, where: str) -> np.ndarray:
    # Always a copy, so that the result is writable and outlives its file.
    with np.errstate(over="ignore"):
        values: np.ndarray = np.array(array[...], dtype=dtype, order="C")
    if not np.isfinite(values).all():
        raise InputError(f"{where}: the {role} contain NaN or infinity")
    return values
