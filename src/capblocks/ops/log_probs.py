"""From logits to the log-probabilities of chosen words."""

from torch import Tensor

from capblocks.ops.shapes import check_shape
from capblocks.tuned.words import log_probs_of


def target_log_probs(logits: Tensor, targets: Tensor, label_smoothing: float = 0.0) -> Tensor:
    """Each target's log-probability, in float32 at least: ``[..., V]``, ``[...]`` -> ``[...]``.

    With ``label_smoothing`` ε it is (1 − ε) log p(target) + ε mean(log p).
    """
    check_shape("logits", logits, *targets.shape, "V")
    return log_probs_of(logits, targets, label_smoothing)
