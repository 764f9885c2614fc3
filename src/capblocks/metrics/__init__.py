"""Caption metrics, equal to the COCO evaluation's."""

from capblocks.metrics.cider import CiderD
from capblocks.metrics.diagnostics import BAD_ENDINGS, Diagnostics
from capblocks.metrics.image_text import ImageTextScore
from capblocks.metrics.java import JavaError
from capblocks.metrics.scores import Difference, Interval, Scores, compare
from capblocks.metrics.scoring import score

__all__ = [
    "BAD_ENDINGS",
    "CiderD",
    "Diagnostics",
    "Difference",
    "ImageTextScore",
    "Interval",
    "JavaError",
    "Scores",
    "compare",
    "score",
]
