"""Explanations whose right pictures are plain to see."""

import numpy as np
from PIL import Image

from capblocks.inference import Explanation
from capblocks.viz import grid_boxes

# On a photo of 300 × 200, the first region lies top left and the last bottom right.
LAYOUTS = {
    "grid": grid_boxes(2, 3),
    "fractions": np.array([[0, 0, 0.3, 0.4], [0.4, 0.4, 0.6, 0.6], [0.7, 0.6, 1, 1]]),
    "pixels": np.array([[0, 0, 90, 80], [120, 80, 180, 120], [210, 120, 300, 200]]),
}
TOP_LEFT, BOTTOM_RIGHT = (0.12, 0.2), (0.88, 0.8)


def explanation(boxes=LAYOUTS["fractions"], **fields):
    """The word "first" looks at the first region and triplet, and "last" at the last."""
    count = 3 if boxes is None else len(boxes)
    pairs = np.zeros((2, count, count))
    pairs[0, 0, -1], pairs[1, -1, 1], pairs[:, 1, 1] = 0.1, 0.3, [0.15, 0.45]
    attention = {
        "regions": np.eye(count)[[0, -1]],
        "pairs": pairs,
        "triplets": np.eye(2),
        "balance": [[0.75, 0.25], [0.25, 0.75]],
    }
    defaults = {
        "words": ["first", "last"],
        "attention": attention,
        "photo": Image.new("RGB", (300, 200), (200, 200, 200)),
        "triplets": [("cat", "on", "mat", 0.9), ("mat", "under", "cat", 0.8)],
    }
    return Explanation(boxes=boxes, **defaults | fields)
