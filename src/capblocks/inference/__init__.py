"""Captioning photos and datasets with a trained model."""

from capblocks.inference.captioning import caption, evaluate
from capblocks.inference.decoding import Decoding, generate
from capblocks.inference.explaining import explain, explain_split
from capblocks.inference.explanation import Explanation
from capblocks.inference.loading import load_model
from capblocks.inference.sources import check_same_extractors, check_width

# The names under which training imports these.
_loaded, _check_same_extractors, _check_width = load_model, check_same_extractors, check_width

__all__ = [
    "Decoding",
    "Explanation",
    "caption",
    "evaluate",
    "explain",
    "explain_split",
    "generate",
]
