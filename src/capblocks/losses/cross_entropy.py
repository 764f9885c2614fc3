"""The loss for teacher forcing."""

import torch
from torch import Tensor, nn

from capblocks.losses.reduction import Reduction, check_reduction, reduce
from capblocks.ops.log_probs import target_log_probs
from capblocks.ops.shapes import check_mask, check_shape
from capblocks.tokens import PAD
from capblocks.tuned.words import on_real_rows


class MaskedCrossEntropy(nn.Module):
    r"""Cross-entropy over the real tokens, with label smoothing as in PyTorch.

    .. math:: \ell_t = -(1 - \epsilon) \log p_t(w_t) - \frac{\epsilon}{V} \sum_v \log p_t(v)

    Pass hidden vectors and ``head=`` rather than logits, and on the CPU the head runs on real
    tokens only.

    Args:
        label_smoothing: :math:`\epsilon`.
        reduction: ``"mean"`` is per real token.
        pad: The target that is ignored when there is no mask, such as ``-100``. With ``None``
            every target counts.

    Shapes:
        logits ``[..., V]``, targets ``[...]``, mask ``[...]`` -> a scalar, or ``[...]`` without
        reduction

    Example:
        >>> hidden, head = torch.randn(2, 5, 12, 64), nn.Linear(64, 100)
        >>> targets = torch.randint(100, (2, 5, 12))
        >>> loss = MaskedCrossEntropy(label_smoothing=0.1)
        >>> torch.allclose(loss(hidden, targets, head=head), loss(head(hidden), targets))
        True
    """

    def __init__(
        self, label_smoothing: float = 0.0, reduction: Reduction = "mean", *, pad: int | None = PAD
    ) -> None:
        super().__init__()
        if not 0 <= label_smoothing <= 1:
            raise ValueError(f"label_smoothing must be between 0 and 1, got {label_smoothing}")
        self.label_smoothing, self.reduction = label_smoothing, check_reduction(reduction)
        self.pad = pad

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
        if mask is None:
            mask = torch.ones_like(targets).bool() if self.pad is None else targets != self.pad

        def log_probs(rows: Tensor, targets: Tensor) -> Tensor:
            logits = rows if head is None else head(rows)
            return target_log_probs(logits, targets, self.label_smoothing)

        vocab_size = logits.shape[-1] if head is None else head.out_features
        return reduce(
            -on_real_rows(log_probs, logits, targets, mask, vocab_size), mask, self.reduction
        )
