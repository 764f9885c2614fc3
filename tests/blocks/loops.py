"""Plain loops that carry the equations over a padded batch."""

import torch

from capblocks.tokens import PAD


def per_image(function, tensor):
    return torch.stack([function(b) for b in range(len(tensor))])


def per_caption(function, tensor):
    return per_image(lambda b: per_image(lambda g: function(b, g), tensor[b]), tensor)


def real(vectors, mask, b):
    """Those of image b's vectors that aren't padding."""
    return vectors if mask is None else vectors[mask[b]]


def padded(vectors, mask, b):
    """The reverse: zeros where the padding was."""
    if mask is None:
        return vectors
    return vectors.new_zeros(len(mask[b]), vectors.shape[1]).index_put((mask[b],), vectors)


def real_triplets(triplets):
    return (triplets != PAD).flatten(2).any(-1)
