"""Supervision for the adapter's choice between regions and relations."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capblocks.losses.reduction import Reduction, check_reduction, reduce
from capblocks.ops.masked import wide_dtype
from capblocks.ops.shapes import check_mask, check_shape


class AttentionLosses(NamedTuple):
    entity: Tensor
    interaction: Tensor


class AttentionLoss(nn.Module):
    r"""Sends the adapter to the region feature for things, and to relations for what they do.

    .. math::
        L_\text{entity} = -\log m_0 \ \text{on entity words}, \quad
        L_\text{interaction} = -\log(1 - m_0) \ \text{on interaction words}

    :math:`m_0` is the weight of the first candidate at the step that predicts the word. The paper
    names these losses without defining them; this is a reconstruction.

    Args:
        vocab_size: Number of token ids.
        entities: Ids of words that name things.
        interactions: Ids of words that relate them.
        reduction: ``"mean"`` is per word of the class.

    Shapes:
        weights ``[..., N]``, targets ``[...]``, mask ``[...]`` -> the two losses

    Example:
        >>> loss = AttentionLoss(10, entities=[4], interactions=[5])
        >>> loss(torch.tensor([[0.5, 0.5], [0.9, 0.1]]), torch.tensor([4, 5]))
        AttentionLosses(entity=tensor(0.6931), interaction=tensor(2.3026))
    """

    is_entity: Tensor
    is_interaction: Tensor

    def __init__(
        self,
        vocab_size: int,
        entities: Iterable[int],
        interactions: Iterable[int],
        *,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__()
        self.reduction = check_reduction(reduction)
        entities, interactions = set(map(int, entities)), set(map(int, interactions))
        if both := entities & interactions:
            raise ValueError(f"ids {sorted(both)} are listed as entities and as interactions")
        for name, ids in ("is_entity", entities), ("is_interaction", interactions):
            if outside := sorted(ids.difference(range(vocab_size))):
                raise ValueError(f"ids {outside} are outside a vocabulary of {vocab_size}")
            table = torch.zeros(vocab_size, dtype=torch.bool)
            table[list(ids)] = True
            self.register_buffer(name, table)

    def forward(
        self, weights: Tensor, targets: Tensor, mask: Tensor | None = None
    ) -> AttentionLosses:
        check_shape("weights", weights, *targets.shape, "N")
        check_mask(mask, *targets.shape)
        targets = targets if mask is None else targets.where(mask, 0)
        ids, tables = targets.flatten(), (self.is_entity, self.is_interaction)
        applies = [table.index_select(0, ids).view(targets.shape) for table in tables]
        applies = applies if mask is None else [words & mask for words in applies]
        # The gradient is 1 / share, and has to fit the weights' own type.
        floor = max(1e-12, torch.finfo(weights.dtype).tiny)
        # Summing the rest stays accurate where 1 − m₀ would round to zero.
        region, rest = weights.to(wide_dtype(weights)).split([1, weights.shape[-1] - 1], -1)
        share = torch.where(applies[0], region.squeeze(-1), rest.sum(-1).where(applies[1], 1))
        losses = -F.threshold(share, floor, floor).log()
        return AttentionLosses(*(reduce(losses, words, self.reduction) for words in applies))
