"""Sigsoftmax (Kanai et al., 2018)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from capblocks.ops.masked import masked_softmax, wide_dtype
from capblocks.ops.shapes import check_mask


def sigsoftmax(logits: Tensor, dim: int = -1, mask: Tensor | None = None) -> Tensor:
    r"""Softmax with each term gated by a sigmoid.

    .. math:: m_k = \frac{e^{z_k}\,\sigma(z_k)}{\sum_n e^{z_n}\,\sigma(z_n)}

    Unlike softmax, it changes when a constant is added to every logit.

    Args:
        logits: Any shape.
        dim: The axis that sums to one.
        mask: Boolean, broadcastable to ``logits``. Entries where it is False get weight zero.

    Example:
        >>> sigsoftmax(torch.tensor([0.0, 1.0, 9.0]), mask=torch.tensor([True, True, False]))
        tensor([0.2010, 0.7990, 0.0000])
    """
    z = logits.to(wide_dtype(logits))
    if mask is not None:
        aligned = zip(logits.shape[max(logits.ndim - mask.ndim, 0) :], mask.shape, strict=False)
        expected: list[int | str] = [1 if own == 1 else size for size, own in aligned]
        check_mask(mask, *(expected or ["..."]))
        mask = mask.expand_as(z)
        z = torch.where(mask, z, 0)
    gated = F.logsigmoid(z).add_(z)
    gated.detach().clamp_min_(torch.finfo(z.dtype).min)  # the sum may overflow
    weights = masked_softmax(gated, mask, dim)
    return weights.to(logits.dtype) if logits.is_floating_point() else weights
