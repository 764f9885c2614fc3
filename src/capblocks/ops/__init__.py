"""Functions on tensors, from which the blocks are made."""

from capblocks.ops.attention import merge_heads, split_heads
from capblocks.ops.log_probs import target_log_probs
from capblocks.ops.masked import masked_mean, masked_softmax, zero_padding
from capblocks.ops.pair_scores import pair_scores
from capblocks.ops.sigsoftmax import sigsoftmax
from capblocks.ops.standardize import standardize
from capblocks.ops.trees import per_caption
from capblocks.tuned import recurrence

__all__ = [
    "masked_mean",
    "masked_softmax",
    "merge_heads",
    "pair_scores",
    "per_caption",
    "recurrence",
    "sigsoftmax",
    "split_heads",
    "standardize",
    "target_log_probs",
    "zero_padding",
]
