"""Functions on tensors, from which the blocks are made."""

from capblocks.ops.masked import masked_mean, masked_softmax
from capblocks.ops.pair_scores import pair_scores
from capblocks.ops.recurrence import recurrence
from capblocks.ops.sigsoftmax import sigsoftmax

__all__ = ["masked_mean", "masked_softmax", "pair_scores", "recurrence", "sigsoftmax"]
