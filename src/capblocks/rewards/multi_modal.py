"""A weighted sum of two rewards."""

from typing import NamedTuple

from torch import Tensor, nn

from capblocks.ops.shapes import check_shape
from capblocks.rewards.protocol import Reward


class RewardTerms(NamedTuple):
    total: Tensor
    language: Tensor  # before weighting
    vision: Tensor  # before weighting


class MultiModalReward(nn.Module):
    r"""Rewards a caption for resembling the references and for matching the image.

    .. math:: r(\omega, I) = \alpha\, r_l(\omega) + (1 - \alpha)\, r_v(\omega, I)

    Args:
        language: Any reward; CIDEr-D in the paper.
        vision: Any reward; an embedding network's cosine in the paper, or your own CLIP score.
        alpha: The weight of the language term.

    Shapes:
        tokens ``[B, G, T]``, image_index ``[B]`` -> ``[B, G]``

    Example:
        >>> import torch
        >>> from capblocks import CiderDReward
        >>> cider = CiderDReward([[[4, 5, 6, 7]], [[8, 9]]], eos=2)
        >>> def my_clip_score(tokens, image_index):
        ...     return torch.full(tokens.shape[:2], 0.5)
        >>> reward = MultiModalReward(cider, my_clip_score)
        >>> reward.terms(torch.tensor([[[4, 5, 6, 7, 2]]]), torch.tensor([0]))
        RewardTerms(total=tensor([[7.1500]]), language=tensor([[10.]]), vision=tensor([[0.5000]]))
    """

    def __init__(self, language: Reward, vision: Reward, alpha: float = 0.7) -> None:
        super().__init__()
        if not 0 <= alpha <= 1:
            raise ValueError(f"alpha must be between 0 and 1, got {alpha}")
        self.language, self.vision, self.alpha = language, vision, alpha

    def terms(self, tokens: Tensor, image_index: Tensor) -> RewardTerms:
        """The reward together with its two terms."""
        language, vision = self.language(tokens, image_index), self.vision(tokens, image_index)
        check_shape("the language reward", language, *tokens.shape[:2])
        check_shape("the vision reward", vision, *tokens.shape[:2])
        return RewardTerms(self.alpha * language + (1 - self.alpha) * vision, language, vision)

    def forward(self, tokens: Tensor, image_index: Tensor) -> Tensor:
        return self.terms(tokens, image_index).total
