"""From logits to the log-probabilities of chosen words."""

from torch import Tensor

from capblocks.ops.shapes import check_shape
from capblocks.tuned.words import log_softmax


def target_log_probs(logits: Tensor, targets: Tensor, label_smoothing: float = 0.0) -> Tensor:
    """Each target's log-probability, in float32 at least: ``[..., V]``, ``[...]`` -> ``[...]``.

    With ``label_smoothing`` ε it is (1 − ε) log p(target) + ε mean(log p).
    """
    check_shape("logits", logits, *targets.shape, "V")
    log_probs = log_softmax(logits)
    chosen = log_probs.gather(-1, targets[..., None]).squeeze(-1)
    return chosen.lerp(log_probs.mean(-1), label_smoothing) if label_smoothing else chosen
