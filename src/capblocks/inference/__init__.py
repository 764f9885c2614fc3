"""Captioning photos and datasets with a trained model."""

from capblocks.inference.batches import ScoredCaption, generate
from capblocks.inference.captioning import caption, evaluate
from capblocks.inference.decoding import Decoding
from capblocks.inference.explaining import explain, explain_split
from capblocks.inference.explanation import Explanation
from capblocks.inference.pipeline import CaptionPipeline

__all__ = [
    "CaptionPipeline",
    "Decoding",
    "Explanation",
    "ScoredCaption",
    "caption",
    "evaluate",
    "explain",
    "explain_split",
    "generate",
]
