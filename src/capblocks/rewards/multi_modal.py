"""A weighted sum of two rewards."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from capblocks.losses.grpo import group_advantages
from capblocks.ops.masked import wide_dtype
from capblocks.ops.shapes import check_shape


class RewardTerms(NamedTuple):
    total: Tensor
    language: Tensor  # before weighting
    vision: Tensor  # before weighting


class MultiModalReward(nn.Module):
    r"""Rewards a caption for resembling the references and for matching the image.

    .. math:: r(\omega, I) = \alpha\, r_l(\omega) + (1 - \alpha)\, r_v(\omega, I)

    Both terms are given the captions, as ids or as strings. The language term is also given the
    second argument, and the vision term the third, or the second if there is no third.

    Args:
        language: Any reward or text scorer; CIDEr-D in the paper.
        vision: The same; an embedding network's cosine in the paper.
        alpha: The weight of the language term.
        standardize: Mix each term's :func:`~capblocks.group_advantages`, so that ``alpha`` is its
            share however small its spread. Among strings, a group is those with equal references.

    Shapes:
        tokens ``[B, G, T]``, image_index ``[B]``, and perhaps features ``[B, N, D]`` -> ``[B, G]``;
        or N strings, their references and their photos -> ``[N]``

    Example:
        >>> from capblocks import CiderDReward
        >>> cider = CiderDReward([[[4, 5, 6, 7]], [[8, 9]]], eos=2)
        >>> def my_clip_score(tokens, image_index):
        ...     return torch.full(tokens.shape[:2], 0.5)
        >>> reward = MultiModalReward(cider, my_clip_score)
        >>> reward.terms(torch.tensor([[[4, 5, 6, 7, 2]]]), torch.tensor([0]))
        RewardTerms(total=tensor([[7.1500]]), language=tensor([[10.]]), vision=tensor([[0.5000]]))
    """

    def __init__(
        self,
        language: Callable[[Any, Any], Any],
        vision: Callable[[Any, Any], Any],
        alpha: float = 0.7,
        *,
        standardize: bool = False,
    ) -> None:
        super().__init__()
        if not 0 <= alpha <= 1:
            raise ValueError(f"alpha must be between 0 and 1, got {alpha}")
        self.language, self.vision, self.alpha = language, vision, alpha
        self.standardize = standardize

    def terms(
        self, tokens: Tensor | Sequence[str], image_index: Any, images: Any = None
    ) -> RewardTerms:
        """The reward together with its two terms."""
        if images is None and getattr(self.vision, "compares_with", None) == "photos":
            raise TypeError("this reward takes candidates, their references and their photos")
        language = torch.as_tensor(self.language(tokens, image_index))
        vision = self.vision(tokens, image_index if images is None else images)
        vision = torch.as_tensor(vision, device=language.device)
        shape = tokens.shape[:2] if isinstance(tokens, Tensor) else [len(tokens)]
        check_shape("the language reward", language, *shape)
        check_shape("the vision reward", vision, *shape)
        return RewardTerms(self.mixed(language, vision, image_index), language, vision)

    def mixed(self, language: Tensor, vision: Tensor, references: Any) -> Tensor:
        """The total of terms that have been computed. Only those of strings need references."""
        if self.standardize:
            language, vision = (_standardized(term, references) for term in (language, vision))
        return self.alpha * language + (1 - self.alpha) * vision

    def forward(
        self, tokens: Tensor | Sequence[str], image_index: Any, images: Any = None
    ) -> Tensor:
        return self.terms(tokens, image_index, images).total


def _standardized(term: Tensor, references: Any) -> Tensor:
    if term.ndim == 2:
        return group_advantages(term)
    groups, result = defaultdict(list), torch.zeros_like(term, dtype=wide_dtype(term))
    for number, captions in enumerate(references):
        groups[captions if isinstance(captions, str) else tuple(captions)].append(number)
    for numbers in groups.values():
        if len(numbers) > 1:  # one alone is its own mean
            result[numbers] = group_advantages(term[numbers][None])[0]
    return result
