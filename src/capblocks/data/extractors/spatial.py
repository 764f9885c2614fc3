"""Spatial triplets: relationships read off the geometry of detected boxes."""

import math
from collections.abc import Sequence
from itertools import permutations

from capblocks.data.extractors.protocol import TOP_TRIPLETS
from capblocks.data.readers import Triplet

Box = Sequence[float]


def spatial_triplets(
    boxes: Sequence[Box], labels: Sequence[str], scores: Sequence[float]
) -> list[Triplet]:
    """Relate each pair of objects, ranked by their confidences and by how close they are.

    Boxes are (left, top, right, bottom) as fractions of the photo. A lone object is "in" "photo".

    Example:
        >>> cat, table = (0.4, 0.2, 0.6, 0.55), (0.1, 0.5, 0.9, 1.0)
        >>> [triplet[:3] for triplet in spatial_triplets([cat, table], ["cat", "table"], [1, 1])]
        [('cat', 'on', 'table'), ('table', 'under', 'cat')]
    """
    if len(labels) == 1:
        return [Triplet(labels[0], "in", "photo", float(scores[0]))]
    best: dict[tuple[str, str, str], float] = {}
    for i, j in permutations(range(len(labels)), 2):
        distance = math.dist(_centre(boxes[i]), _centre(boxes[j]))
        triplet = labels[i], _predicate(boxes[i], boxes[j]), labels[j]
        best[triplet] = max(best.get(triplet, 0), float(scores[i] * scores[j]) / (1 + distance))
    ranked = sorted(best, key=lambda triplet: -best[triplet])[:TOP_TRIPLETS]
    return [Triplet(*triplet, best[triplet]) for triplet in ranked]


def _predicate(subject: Box, other: Box) -> str:
    shared = _area([*map(max, subject[:2], other[:2]), *map(min, subject[2:], other[2:])])
    smaller = min(_area(subject), _area(other))
    if shared > 0.9 * smaller:
        return "inside" if _area(subject) == smaller else "around"
    (x, y), (other_x, other_y) = _centre(subject), _centre(other)
    if abs(x - other_x) > abs(y - other_y):
        return "beside" if shared else "left of" if x < other_x else "right of"
    if shared:
        return "on" if y < other_y else "under"
    return "above" if y < other_y else "below"


def _centre(box: Box) -> tuple[float, float]:
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def _area(box: Box) -> float:
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])
