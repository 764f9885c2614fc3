"""Captioning photos and datasets with a trained model."""

from capblocks.inference.captioning import caption, evaluate
from capblocks.inference.decoding import Decoding, generate
from capblocks.inference.explaining import explain, explain_split
from capblocks.inference.explanation import Explanation

__all__ = [
    "Decoding",
    "Explanation",
    "caption",
    "evaluate",
    "explain",
    "explain_split",
    "generate",
]
