"""The vision reward."""

import copy

import torch
from torch import Tensor, nn

from capblocks.blocks.embedding_network import VisualSemanticEmbedding
from capblocks.ops.masked import wide_dtype
from capblocks.ops.shapes import check_shape
from capblocks.rewards.protocol import checked_image_index


class EmbeddingReward(nn.Module):
    r"""The cosine between a caption and its image in a trained embedding network.

    .. math:: r_v(\omega, I) = \frac{\omega_e \cdot i_e}{\|\omega_e\|\,\|i_e\|}

    The reward keeps its own copy of the network, frozen and always in eval mode.

    Args:
        network: A trained network.
        images: ``[images, dim]``, its ``embed_images`` of every image, in eval mode.

    Shapes:
        tokens ``[B, G, T]``, image_index ``[B]`` -> ``[B, G]``

    Example:
        >>> network = VisualSemanticEmbedding(100, feature_dim=128, dim=32).eval()
        >>> reward = EmbeddingReward(network, network.embed_images(torch.randn(50, 36, 128)))
        >>> reward(torch.randint(100, (2, 5, 12)), torch.tensor([7, 30])).shape
        torch.Size([2, 5])
    """

    images: Tensor

    def __init__(self, network: VisualSemanticEmbedding, images: Tensor) -> None:
        super().__init__()
        check_shape("images", images, "images", network.caption_projection.out_features)
        self.network = copy.deepcopy(network).requires_grad_(False)
        self.register_buffer("images", images.detach(), persistent=False)
        self.eval()

    def train(self, mode: bool = True) -> "EmbeddingReward":
        return super().train(False)

    @torch.no_grad()
    def forward(self, tokens: Tensor, image_index: Tensor) -> Tensor:
        image_index = checked_image_index(tokens, image_index, len(self.images))
        if self.images.device != tokens.device:
            self.to(tokens.device)
        captions = self.network.embed_captions(tokens)
        images = self.images[image_index, None]
        return torch.cosine_similarity(captions.to(wide_dtype(captions)), images, -1)
