"""Caption metrics, equal to the COCO evaluation's."""

from capblocks.metrics.diagnostics import BAD_ENDINGS, Diagnostics
from capblocks.metrics.java import JavaError
from capblocks.metrics.scores import Difference, Interval, Scores, compare
from capblocks.metrics.scoring import score

__all__ = [
    "BAD_ENDINGS",
    "Diagnostics",
    "Difference",
    "Interval",
    "JavaError",
    "Scores",
    "compare",
    "score",
]
