"""BLEU (Papineni et al., 2002), with the COCO evaluation's smoothing and reference length."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from capblocks.metrics.references import ORDERS, TokenIds
from capblocks.metrics.tally import Floats, Tally

# The evaluation adds these to each fraction, so that neither side is ever zero.
_ABOVE, _BELOW = 1e-15, 1e-9


def bleu_tallies(
    candidates: Sequence[Sequence[int]], references: TokenIds, matches: Floats
) -> dict[str, Tally]:
    """BLEU-1 to BLEU-4, given each candidate's clipped n-gram matches ``[images, ORDERS]``.

    >>> tallies = bleu_tallies([[7, 8, 9]], [[[7, 8]]], matches=np.array([[2.0, 1.0, 0.0, 0.0]]))
    >>> round(tallies["BLEU-1"].overall(), 3)
    0.667
    """
    lengths = [len(candidate) for candidate in candidates]
    closest = list(map(_closest_length, lengths, references))
    ngrams = np.subtract.outer(lengths, range(ORDERS)).clip(min=0)
    statistics = np.column_stack([matches, ngrams, lengths, closest])
    return {f"BLEU-{n}": Tally(statistics, partial(_formula, n)) for n in range(1, ORDERS + 1)}


def _closest_length(length: int, references: Sequence[Sequence[int]]) -> int:
    """Of two references that are equally close, the shorter counts."""
    return min(sorted(map(len, references)), key=lambda other: abs(other - length))


def _formula(order: int, totals: Floats) -> Floats:
    matches, ngrams = totals[..., :order], totals[..., ORDERS : ORDERS + order]
    length, reference_length = totals[..., -2], totals[..., -1]
    precision = ((matches + _ABOVE) / (ngrams + _BELOW)).prod(-1) ** (1 / order)
    shortfall = (reference_length + _BELOW) / (length + _ABOVE) - 1
    return precision * np.exp(-shortfall.clip(min=0))
