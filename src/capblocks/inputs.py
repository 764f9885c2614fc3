"""A batch of images, as datasets give it to models."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor


class Inputs(NamedTuple):
    """A batch of images. A model that needs only ``features`` also takes that tensor alone."""

    features: Tensor
    """``[B, N, feature_dim]``."""
    mask: Tensor | None = None
    """``[B, N]``, True for real regions."""
    triplets: Tensor | None = None
    """``[B, M, 3, W]``, as :class:`~capblocks.TripletEncoder` takes them."""

    @classmethod
    def of(cls, inputs: "Inputs | Tensor | tuple | Mapping[str, Tensor]") -> "Inputs":
        if isinstance(inputs, Tensor):
            return cls(inputs)
        return cls(**inputs) if isinstance(inputs, Mapping) else cls(*inputs)
