"""The n-gram overlap that CIDEr-D and BLEU need, for a whole corpus in bounded memory.

Comparing a candidate with its references takes a table of every pair of their words. So images
go in chunks of similar size, and one that would overflow a chunk goes a few references at a time.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from capblocks.metrics.cider import CiderD
from capblocks.metrics.references import NOTHING, ORDERS, Captions, TokenIds, occurrences
from capblocks.metrics.tally import Floats

_WORD_PAIRS_AT_ONCE = 2**23
_SHORT = 16  # below this many words, padding costs less than another chunk would


class _Part(NamedTuple):
    """An image with its references, or with as many of them as fit a chunk."""

    image: int
    references: Sequence[Sequence[int]]  # the longest first


def overlap(
    candidates: Sequence[Sequence[int]], references: TokenIds, corpus: TokenIds
) -> tuple[Floats, Floats]:
    """Each image's CIDEr-D ``[images]`` and clipped n-gram matches ``[images, ORDERS]``.

    >>> references = [[[0, 1, 2, 3]], [[4, 5]]]
    >>> cider, matches = overlap([[0, 1, 2, 3], [4, 4]], references, corpus=references)
    >>> cider.round(2).tolist(), matches.tolist()
    ([10.0, 0.88], [[4.0, 3.0, 2.0, 1.0], [1.0, 0.0, 0.0, 0.0]])
    """
    parts = list(_parts(candidates, references))
    ours = Captions([[candidate] for candidate in candidates])
    theirs = Captions([part.references for part in parts])
    cider = CiderD(theirs, Captions(corpus))
    image_of = torch.tensor([part.image for part in parts])

    cider_sums = torch.zeros(len(ours), dtype=torch.float64)
    matched = torch.zeros(ORDERS, len(ours.tokens), dtype=torch.float64)
    for chunk in _chunks(parts, candidates):
        images = image_of[chunk]
        tokens = ours.padded(images)  # [T, B]
        # CIDEr-D is a mean over references, so each part counts by its number of them.
        means = cider(tokens.T[:, None], chunk)[:, 0]
        cider_sums.index_add_(0, images, means * theirs.counts[chunk])
        # BLEU clips by whichever reference allows most, in any of the parts.
        real = tokens != NOTHING
        where = (ours.starts[images] + torch.arange(len(tokens))[:, None])[real]
        shares = _matched_shares(tokens, theirs.padded(theirs.of_images(chunk)[0]))[:, real]
        matched.scatter_reduce_(1, where.expand_as(shares), shares, "amax")

    matches = torch.zeros(len(ours), ORDERS, dtype=torch.float64)
    matches.index_add_(0, torch.repeat_interleave(ours.lengths), matched.T[:-1])
    return cider_sums.numpy() / list(map(len, references)), matches.round().numpy()


def _matched_shares(tokens: Tensor, references: Tensor) -> Tensor:
    """For the n-gram at each position, the share of its occurrences that one reference covers.

    Shapes: ``[T, B]`` and ``[L, R, B]`` -> ``[ORDERS, T, B]``.
    """
    most = occurrences(tokens[:, None], references).amax(2)
    return (most.double() / occurrences(tokens, tokens).clamp_min(1)).clamp_max_(1)


def _parts(candidates: Sequence[Sequence[int]], references: TokenIds) -> Iterator[_Part]:
    for image, (candidate, captions) in enumerate(zip(candidates, references, strict=True)):
        left = sorted(captions, key=len, reverse=True)
        while left:
            fit = max(1, _WORD_PAIRS_AT_ONCE // (_width(candidate) * _width(left[0])))
            yield _Part(image, left[:fit])
            del left[:fit]


def _chunks(parts: Sequence[_Part], candidates: Sequence[Sequence[int]]) -> Iterator[Tensor]:
    """The numbers of the parts, in groups that are alike in size."""
    alike = defaultdict(list)
    for number, (image, references) in enumerate(parts):
        size = _width(candidates[image]), _width(references[0]), _round_up(len(references))
        alike[size].append(number)
    for (width, reference_width, count), numbers in alike.items():
        word_pairs = width * max(width, reference_width * count)
        yield from torch.tensor(numbers).split(max(1, _WORD_PAIRS_AT_ONCE // word_pairs))


def _width(caption: Sequence[int]) -> int:
    return _SHORT if len(caption) <= _SHORT else _round_up(len(caption))


def _round_up(size: int) -> int:
    """The least power of two that holds this size."""
    return 1 << (size - 1).bit_length()
