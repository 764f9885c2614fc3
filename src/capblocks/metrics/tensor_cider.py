"""CIDEr-D (Vedantam et al., 2015) as tensor operations, for the metric and the reward alike."""

import torch
from torch import Tensor, nn

from capblocks.metrics.frequencies import DocumentFrequencies, keep_float64
from capblocks.metrics.references import NOTHING, ORDERS, Captions, occurrences

_SIGMA = 6.0
_WORD_PAIRS_AT_ONCE = 2**21


class TensorCider(nn.Module):
    r"""Scores candidates against their images' references, as the COCO evaluation does.

    .. math::
        \frac{10}{4R} \sum_{n=1}^4 \sum_{r=1}^R e^{-(l_c - l_r)^2 / 72}\;
        \frac{\min(g^n_c, g^n_r) \cdot g^n_r}{\|g^n_c\|\,\|g^n_r\|}

    :math:`g^n` holds each n-gram's count times :math:`\ln N - \ln \max(1, \mathrm{df})`.

    Shapes:
        tokens ``[B, G, T]``, with −1 past each caption's end, image_index ``[B]``
        -> ``[B, G]`` in float64
    """

    reference_norms: Tensor

    def __init__(self, references: Captions, frequencies: DocumentFrequencies) -> None:
        super().__init__()
        self.references, self.frequencies = references, frequencies
        norms = torch.empty(ORDERS, len(references.lengths), dtype=torch.float64)
        left = references.lengths.argsort(descending=True)
        while len(left):
            fit = 1 + _WORD_PAIRS_AT_ONCE // (1 + int(references.lengths[left[0]])) ** 2
            captions, left = left[:fit], left[fit:]
            norms[:, captions] = self._weigh(references.padded(captions))[2]
        keep_float64(self, "reference_norms", norms)

    def _weigh(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each position's n-gram count and squared idf, and each caption's inverse norm."""
        counts, weights = occurrences(tokens, tokens), self.frequencies.squared_idf_of(tokens)
        # An n-gram that occurs c times adds c·idf² at each of c positions.
        squared_norms = (counts * weights).sum(1)
        return counts, weights, squared_norms.rsqrt().where(squared_norms > 0, 0)

    def forward(self, tokens: Tensor, image_index: Tensor) -> Tensor:
        candidates = tokens.permute(2, 1, 0).contiguous()  # [T, G, B]
        captions, real = self.references.of_images(image_index)  # [R, B]
        counts, weights, norms = self._weigh(candidates)
        theirs = occurrences(candidates[:, None], self.references.padded(captions[:, None]))
        clipped = torch.minimum(counts[:, :, None], theirs).double().mul_(theirs)  # [n, T, R, G, B]
        dots = clipped.mul_((weights / counts.clamp_min(1))[:, :, None]).sum(1)
        reference_norms = self.reference_norms.view(torch.float64)[:, captions[:, None]]
        similarity = (dots * norms[:, None] * reference_norms).mean(0)
        gap = (candidates != NOTHING).sum(0) - self.references.lengths[captions[:, None]]
        penalty = torch.exp(-gap.double().square() / (2 * _SIGMA**2)) * real[:, None]
        return (10 * (similarity * penalty).sum(0) / real.sum(0)).T
