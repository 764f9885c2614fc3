"""The loss for teacher forcing."""

import torch
from torch import Tensor, nn

from capblocks.losses.reduction import Reduction, check_reduction, reduce
from capblocks.ops.eager import is_eager, is_eager_cpu
from capblocks.ops.log_probs import apply_head, target_log_probs
from capblocks.ops.masked import zero_padding
from capblocks.ops.recurrence import recurrence
from capblocks.ops.shapes import check_mask, check_shape
from capblocks.tokens import PAD

_LOGITS_IN_CACHE = 2**21


class MaskedCrossEntropy(nn.Module):
    r"""Cross-entropy over the real tokens, with label smoothing as in PyTorch.

    .. math:: \ell_t = -(1 - \epsilon) \log p_t(w_t) - \frac{\epsilon}{V} \sum_v \log p_t(v)

    Pass hidden vectors and ``head=`` rather than logits, and the head runs on real tokens only.

    Args:
        label_smoothing: :math:`\epsilon`.
        reduction: ``"mean"`` is per real token.

    Shapes:
        logits ``[..., V]``, targets ``[...]``, mask ``[...]`` (by default, where the target isn't
        PAD) -> a scalar, or ``[...]`` without reduction

    Example:
        >>> hidden, head = torch.randn(2, 5, 12, 64), nn.Linear(64, 100)
        >>> targets = torch.randint(100, (2, 5, 12))
        >>> loss = MaskedCrossEntropy(label_smoothing=0.1)
        >>> torch.allclose(loss(hidden, targets, head=head), loss(head(hidden), targets))
        True
    """

    def __init__(self, label_smoothing: float = 0.0, reduction: Reduction = "mean") -> None:
        super().__init__()
        if not 0 <= label_smoothing <= 1:
            raise ValueError(f"label_smoothing must be between 0 and 1, got {label_smoothing}")
        self.label_smoothing, self.reduction = label_smoothing, check_reduction(reduction)

    def forward(
        self,
        logits: Tensor,
        targets: Tensor,
        mask: Tensor | None = None,
        *,
        head: nn.Linear | None = None,
    ) -> Tensor:
        check_shape("logits", logits, *targets.shape, "V" if head is None else head.in_features)
        check_mask(mask, *targets.shape)
        mask = targets != PAD if mask is None else mask
        # Counting the real tokens makes a GPU wait, which only the head's saved work repays.
        if is_eager_cpu(logits) or (head is not None and is_eager(logits) and not logits.is_meta):
            real = self._in_chunks(logits[mask], targets[mask], head)
            log_probs = real.new_zeros(mask.shape).masked_scatter(mask, real)
        else:
            log_probs = self._log_probs(zero_padding(logits, mask), targets.where(mask, 0), head)
        return reduce(-log_probs, mask, self.reduction)

    def _in_chunks(self, rows: Tensor, targets: Tensor, head: nn.Linear | None) -> Tensor:
        vocab_size = rows.shape[-1] if head is None else head.out_features
        size = max(64, _LOGITS_IN_CACHE // vocab_size) if rows.is_cpu else max(1, len(rows))
        with recurrence():
            chunks = zip(rows.split(size), targets.split(size), strict=True)
            return torch.cat([self._log_probs(*chunk, head) for chunk in chunks])

    def _log_probs(self, rows: Tensor, targets: Tensor, head: nn.Linear | None) -> Tensor:
        logits = rows if head is None else apply_head(head, rows)
        return target_log_probs(logits, targets, self.label_smoothing)
