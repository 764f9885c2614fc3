"""What counts as a reward."""

from typing import Any, Protocol

from torch import Tensor

from capblocks.ops.shapes import check_shape
from capblocks.tuned import reads_values


class Reward(Protocol):
    """Any function from tokens ``[B, G, T]`` and their images' numbers ``[B]`` to ``[B, G]``."""

    def __call__(self, tokens: Tensor, image_index: Tensor, /) -> Tensor: ...


def refuse_texts(captions: Any) -> None:
    while isinstance(captions, list | tuple) and captions:
        captions = captions[0]
    if isinstance(captions, str):
        raise TypeError(
            "this reward takes token ids; to score strings, use capblocks.metrics.CiderD or "
            "capblocks.metrics.ImageTextScore"
        )


def checked_image_index(tokens: Tensor, image_index: Tensor, images: int) -> Tensor:
    """Check a reward's arguments, and put the index on the tokens' device."""
    refuse_texts(tokens)
    check_shape("tokens", tokens, "B", "G", "T")
    check_shape("image_index", image_index, tokens.shape[0])
    if tokens.is_floating_point():
        raise TypeError(f"tokens must be integer ids, got {tokens.dtype}")
    if reads_values(image_index):
        outside = (image_index < 0) | (image_index >= images)
        if outside.any():
            raise IndexError(
                f"image_index must be from 0 to {images - 1}, got {int(image_index[outside][0])}"
            )
    return image_index.to(tokens.device).long()
