"""Putting any backbone's features on one scale."""

import torch.nn.functional as F
from torch import Tensor

from capblocks.ops.masked import wide_dtype

_SMALL = 1e-4  # keeps the root's slope finite at zero


def standardize(features: Tensor) -> Tensor:
    """A signed square root, then zero mean and unit variance along the last axis.

    A convolutional network's features are mostly zero, with a few large values that the root tames.
    """
    x = features.to(wide_dtype(features))
    return F.layer_norm(x * (x.abs() + _SMALL).rsqrt(), x.shape[-1:]).to(features.dtype)
