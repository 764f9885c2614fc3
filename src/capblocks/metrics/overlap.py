"""The n-gram overlap that CIDEr-D and BLEU need, for a whole corpus in bounded memory.

Comparing a candidate with its references takes a table of every pair of their words. So images
go in chunks of similar size, and one that would overflow a chunk goes a few references at a time.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from capblocks.metrics.frequencies import DocumentFrequencies
from capblocks.metrics.references import NOTHING, ORDERS, Captions, TokenIds, occurrences
from capblocks.metrics.tally import Floats
from capblocks.metrics.tensor_cider import TensorCider

_WORD_PAIRS_AT_ONCE = 2**23
_SHORT = 16  # below this many words, padding costs less than another chunk would

Ids = Sequence[int]


class Overlap:
    """Each candidate beside the references of its image, which is ``images[n]`` or else ``n``.

    >>> references = [[[0, 1, 2, 3]], [[4, 5]]]
    >>> overlap = Overlap([[0, 1, 2, 3], [4, 4]], references)
    >>> overlap.cider(DocumentFrequencies(Captions(references))).round(2).tolist()
    [10.0, 0.88]
    >>> overlap.matches().tolist()
    [[4.0, 3.0, 2.0, 1.0], [1.0, 0.0, 0.0, 0.0]]
    """

    def __init__(
        self, candidates: Sequence[Ids], references: TokenIds, images: Ids | None = None
    ) -> None:
        rivals = defaultdict(list)  # candidates of one width share their image's references
        for number, candidate in enumerate(candidates):
            rivals[number if images is None else images[number], _width(candidate)].append(number)
        parts: list[Sequence[Ids]] = []
        alike: dict[tuple[int, int, int], list[tuple[int, int]]] = defaultdict(list)
        for (image, width), numbers in rivals.items():
            for part in _parts(references[image], width):
                size = width, _width(part[0]), _round_up(len(part))
                alike[size] += [(number, len(parts)) for number in numbers]
                parts.append(part)
        self.ours, self.theirs = Captions([[ids] for ids in candidates]), Captions(parts)
        self.chunks = [chunk for size, pairs in alike.items() for chunk in _chunks(pairs, *size)]

    def cider(self, frequencies: DocumentFrequencies) -> Floats:
        """Each candidate's CIDEr-D."""
        cider = TensorCider(self.theirs, frequencies)
        sums, counts = torch.zeros(2, len(self.ours), dtype=torch.float64)
        for candidates, parts in self.chunks:
            # CIDEr-D is a mean over references, so each part counts by its number of them.
            means = cider(self.ours.padded(candidates).T[:, None], parts)[:, 0]
            weights = self.theirs.counts[parts].double()
            sums.index_add_(0, candidates, means * weights)
            counts.index_add_(0, candidates, weights)
        return (sums / counts).numpy()

    def matches(self) -> Floats:
        """Each candidate's clipped n-gram matches, ``[candidates, ORDERS]``."""
        ours, theirs = self.ours, self.theirs
        matched = torch.zeros(ORDERS, len(ours.tokens), dtype=torch.float64)
        for candidates, parts in self.chunks:
            tokens = ours.padded(candidates)  # [T, B]
            # BLEU clips by whichever reference allows most, in any of the parts.
            real = tokens != NOTHING
            where = (ours.starts[candidates] + torch.arange(len(tokens))[:, None])[real]
            shares = _matched_shares(tokens, theirs.padded(theirs.of_images(parts)[0]))[:, real]
            matched.scatter_reduce_(1, where.expand_as(shares), shares, "amax")
        matches = torch.zeros(len(ours), ORDERS, dtype=torch.float64)
        matches.index_add_(0, torch.repeat_interleave(ours.lengths), matched.T[:-1])
        return matches.round().numpy()


def _matched_shares(tokens: Tensor, references: Tensor) -> Tensor:
    """For the n-gram at each position, the share of its occurrences that one reference covers.

    Shapes: ``[T, B]`` and ``[L, R, B]`` -> ``[ORDERS, T, B]``.
    """
    most = occurrences(tokens[:, None], references).amax(2)
    return (most.double() / occurrences(tokens, tokens).clamp_min(1)).clamp_max_(1)


def _parts(references: Sequence[Ids], width: int) -> Iterator[Sequence[Ids]]:
    """As many of an image's references at a time as fit a chunk, the longest first."""
    left = sorted(references, key=len, reverse=True)
    while left:
        fit = max(1, _WORD_PAIRS_AT_ONCE // (width * _width(left[0])))
        yield left[:fit]
        del left[:fit]


def _chunks(
    pairs: list[tuple[int, int]], width: int, reference_width: int, count: int
) -> Sequence[Tensor]:
    """The numbers of candidates and of their parts, as ``[2, B]``."""
    word_pairs = width * max(width, reference_width * count)
    return torch.from_numpy(np.array(pairs)).T.split(max(1, _WORD_PAIRS_AT_ONCE // word_pairs), 1)


def _width(caption: Ids) -> int:
    return _SHORT if len(caption) <= _SHORT else _round_up(len(caption))


def _round_up(size: int) -> int:
    """The least power of two that holds this size."""
    return 1 << (size - 1).bit_length()
