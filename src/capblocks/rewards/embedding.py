"""The vision reward."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from capblocks.blocks.embedding_network import VisualSemanticEmbedding
from capblocks.inputs import Inputs
from capblocks.ops.masked import wide_dtype
from capblocks.ops.shapes import check_shape
from capblocks.rewards.protocol import checked_image_index, refuse_texts


class EmbeddingReward(nn.Module):
    r"""The cosine between a caption and its image in a trained embedding network.

    .. math:: r_v(\omega, I) = \frac{\omega_e \cdot i_e}{\|\omega_e\|\,\|i_e\|}

    The reward keeps its own copy of the network, frozen and always in eval mode.

    Args:
        network: A trained network.
        images: ``[images, dim]``, its ``embed_images`` of every image, in eval mode. Without them,
            the reward takes each batch's features in place of its index.

    Shapes:
        tokens ``[B, G, T]``, and image_index ``[B]`` or else features ``[B, N, feature_dim]``,
        which may be an :class:`~capblocks.models.Inputs` with a mask -> ``[B, G]``

    Example:
        >>> network = VisualSemanticEmbedding(100, feature_dim=128, dim=32).eval()
        >>> reward = EmbeddingReward(network, network.embed_images(torch.randn(50, 36, 128)))
        >>> reward(torch.randint(100, (2, 5, 12)), torch.tensor([7, 30])).shape
        torch.Size([2, 5])
        >>> EmbeddingReward(network)(torch.randint(100, (2, 5, 12)), torch.randn(2, 36, 128)).shape
        torch.Size([2, 5])
    """

    images: Tensor | None

    def __init__(self, network: VisualSemanticEmbedding, images: Tensor | None = None) -> None:
        super().__init__()
        if images is not None:
            check_shape("images", images, "images", network.caption_projection.out_features)
        self.network = copy.deepcopy(network).requires_grad_(False)
        self.register_buffer(
            "images", None if images is None else images.detach(), persistent=False
        )
        self.eval()

    def train(self, mode: bool = True) -> "EmbeddingReward":
        return super().train(False)

    @torch.no_grad()
    def forward(self, tokens: Tensor, image_index: Any) -> Tensor:
        refuse_texts(tokens)
        if self.network.embedding.weight.device != tokens.device:
            self.to(tokens.device)
        images = self._embedded(tokens, image_index)
        check_shape("tokens", tokens, images.shape[0], "G", "T")
        captions = self.network.embed_captions(tokens)
        return torch.cosine_similarity(captions.to(wide_dtype(captions)), images[:, None], -1)

    def _embedded(self, tokens: Tensor, images: Any) -> Tensor:
        given, mask, _ = Inputs.of(images)
        if given.is_floating_point() and given.ndim > 1:
            return self.network.embed_images(given, mask)
        if self.images is None:
            raise TypeError("this reward was built without images, so pass features, not an index")
        return self.images[checked_image_index(tokens, given, len(self.images))]
