"""The ranking loss of the embedding network."""

import torch
from torch import Tensor, nn

from capblocks.losses.reduction import Reduction, check_reduction, reduce
from capblocks.ops.masked import wide_dtype, zero_padding
from capblocks.ops.shapes import check_mask, check_shape


class HingeVSELoss(nn.Module):
    r"""Asks each matching image and caption to outscore every mismatch by a margin, both ways.

    .. math::
        J = \sum_I \sum_{\omega^-} \max(0,\ \beta - I \cdot \omega + I \cdot \omega^-)
          + \sum_\omega \sum_{I^-} \max(0,\ \beta - \omega \cdot I + \omega \cdot I^-)

    Row b of ``images`` matches row b of ``captions``, which is one caption or a group. In a group,
    each caption makes a pair with the image, and a vector of zeros is a missing caption. The
    vectors are used as given, so pass unit vectors for cosine similarity. Pairs with the same image
    id are never each other's negatives.

    Args:
        margin: :math:`\beta`.
        reduction: ``"mean"`` is per matching pair.
        hardest: Count only each pair's worst negative in each direction.

    Shapes:
        images ``[B, D]``, captions ``[B, D]`` or ``[B, G, D]``, image_ids ``[B]``, mask ``[B]`` or
        ``[B, G]``, True for real pairs -> a scalar, or the mask's shape

    Example:
        >>> vectors = torch.tensor([[1.0, 0.0], [1.0, 0.0]])
        >>> HingeVSELoss()(vectors, vectors), HingeVSELoss()(vectors, vectors, torch.tensor([7, 7]))
        (tensor(0.8000), tensor(0.))
    """

    def __init__(
        self, margin: float = 0.2, reduction: Reduction = "sum", *, hardest: bool = False
    ) -> None:
        super().__init__()
        self.margin, self.reduction, self.hardest = margin, check_reduction(reduction), hardest

    def forward(
        self,
        images: Tensor,
        captions: Tensor,
        image_ids: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        check_shape("images", images, "B", "D")
        pairs = (images.shape[0], *captions.shape[1:-1][:1])
        check_shape("captions", captions, *pairs, images.shape[1])
        if image_ids is None:
            image_ids = torch.arange(images.shape[0], device=images.device)
        check_shape("image_ids", image_ids, images.shape[0])
        check_mask(mask, *pairs)
        if captions.ndim == 2:
            return reduce(self._losses(images, captions, image_ids, mask), mask, self.reduction)
        mask = captions.any(-1) if mask is None else mask
        images, image_ids = (x.repeat_interleave(pairs[1], 0) for x in (images, image_ids))
        losses = self._losses(images, captions.flatten(0, 1), image_ids, mask.flatten())
        return reduce(losses.view(pairs), mask, self.reduction)

    def _losses(
        self, images: Tensor, captions: Tensor, image_ids: Tensor, mask: Tensor | None
    ) -> Tensor:
        ignored = image_ids[:, None] == image_ids
        ignored = ignored if mask is None else ignored | ~(mask[:, None] & mask)
        scores = zero_padding(images, mask) @ zero_padding(captions, mask).T
        scores = scores.to(wide_dtype(scores))
        slack = self.margin - scores.diagonal()
        negatives = scores.masked_fill(ignored, -torch.inf)
        if self.hardest:
            return (slack + negatives.amax(1)).relu() + (slack + negatives.amax(0)).relu()
        return (slack[:, None] + negatives).relu().sum(1) + (slack + negatives).relu().sum(0)
