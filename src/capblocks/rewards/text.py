"""A scorer of strings as a reward for token ids."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from capblocks.ops.shapes import check_shape
from capblocks.rewards.protocol import checked_image_index


class TextReward(nn.Module):
    """Writes sampled tokens out as text, and scores that against each image's target.

    Args:
        scorer: A :class:`~capblocks.metrics.CiderD`, an :class:`~capblocks.metrics.ImageTextScore`,
            or any function from N strings and their N targets to N scores.
        targets: What the scorer needs of each image: its references, or its photo.
        decode: From ids ``[N, T]`` to N strings, such as :meth:`Vocabulary.decode`.

    Shapes:
        tokens ``[B, G, T]``, image_index ``[B]`` -> ``[B, G]``

    Example:
        >>> from capblocks import Vocabulary
        >>> from capblocks.metrics import CiderD
        >>> references = [["A dog runs on grass."], ["Two cats sleep."]]
        >>> vocabulary = Vocabulary(["a", "dog", "runs", "on", "grass"])
        >>> reward = TextReward(CiderD(references), references, vocabulary.decode)
        >>> reward(torch.tensor([[[4, 5, 6, 7, 8, 2]]]), torch.tensor([0]))
        tensor([[10.]])
    """

    def __init__(
        self,
        scorer: Callable[[list[str], list[Any]], Any],
        targets: Sequence[Any],
        decode: Callable[[Tensor], Sequence[str]],
    ) -> None:
        super().__init__()
        self.scorer, self.targets, self.decode = scorer, targets, decode

    def forward(self, tokens: Tensor, image_index: Tensor) -> Tensor:
        images = checked_image_index(tokens, image_index, len(self.targets)).tolist()
        batch, groups, _ = tokens.shape
        targets = [target for n in images for target in [self.targets[n]] * groups]
        scores = self.scorer(list(self.decode(tokens.flatten(0, 1).cpu())), targets)
        scores = torch.as_tensor(scores, dtype=torch.get_default_dtype(), device=tokens.device)
        check_shape("the scorer's result", scores, batch * groups)
        return scores.view(batch, groups)
