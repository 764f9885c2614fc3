"""Reference captions as tensors, and the n-grams that candidates share with them."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from capblocks.tuned import reads_values

ORDERS = 4
NOTHING = -1  # fills a caption past its end

TokenIds = Sequence[Sequence[Sequence[int]]]


class Captions(nn.Module):
    """Each image's captions, stored end to end so that memory follows the number of words.

    ``captions[i][j]`` holds the ids of image i's caption j. ``eos`` is appended to each if given.
    """

    tokens: Tensor
    starts: Tensor  # of each caption in tokens
    lengths: Tensor
    firsts: Tensor  # of each image in starts and lengths
    counts: Tensor

    def __init__(self, captions: TokenIds, *, eos: int | None = None) -> None:
        super().__init__()
        rows = list(chain.from_iterable(captions))
        counts = np.fromiter(map(len, captions), np.int64)
        if not len(counts) or not counts.all():
            where = f"image {counts.argmin()} has none" if len(counts) else "there are no images"
            raise ValueError(f"every image needs a reference caption, but {where}")
        lengths = np.fromiter(map(len, rows), np.int64)
        tokens = np.fromiter(chain.from_iterable(rows), np.int64)
        if tokens.min(initial=0) < 0:
            raise ValueError(f"token ids must not be negative, got {tokens.min()}")
        if eos is not None:
            if (tokens == eos).any():
                raise ValueError(f"references must come without EOS, but one holds id {eos}")
            tokens, lengths = np.insert(tokens, lengths.cumsum(), eos), lengths + 1
        self.most_captions, self.longest = int(counts.max()), int(lengths.max())
        # Its largest value stays free, to stand for candidates' ids that don't fit.
        largest = tokens.max(initial=0)
        narrowest = (
            np.int16 if largest < 2**15 - 1 else np.int32 if largest < 2**31 - 1 else np.int64
        )
        for name, array in {
            "tokens": np.append(tokens, NOTHING).astype(narrowest),
            "starts": lengths.cumsum() - lengths,
            "lengths": lengths,
            "firsts": counts.cumsum() - counts,
            "counts": counts,
        }.items():
            self.register_buffer(name, torch.from_numpy(array), persistent=False)

    def __len__(self) -> int:
        return len(self.counts)

    def of_images(self, image_index: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's caption numbers ``[R, B]``, and which of them are real."""
        counts = self.counts[image_index]
        slots = _up_to_largest(counts, self.most_captions)[:, None]
        real = slots < counts
        return self.firsts[image_index] + slots * real, real

    def padded(self, captions: Tensor) -> Tensor:
        """The tokens of these captions, position first: ``[...] -> [L, ...]``."""
        lengths = self.lengths[captions]
        positions = _up_to_largest(lengths, self.longest).view(-1, *[1] * captions.ndim)
        return self.tokens.take((self.starts[captions] + positions).where(positions < lengths, -1))


def _up_to_largest(sizes: Tensor, bound: int) -> Tensor:
    """Off the CPU the corpus's bound stands in, so that shapes are static and nothing waits."""
    size = int(sizes.max()) if reads_values(sizes) and sizes.numel() else bound
    return torch.arange(max(size, 1), device=sizes.device)


def occurrences(tokens: Tensor, others: Tensor) -> Tensor:
    """How often the n-gram that starts at each position of ``tokens`` occurs in ``others``.

    Shapes: ``[T, ...]`` and ``[L, ...]``, broadcast over the rest -> ``[ORDERS, T, ...]``.
    Positions come first so that every operation runs along the long, contiguous batch axes.
    """
    batch = torch.broadcast_tensors(tokens[:1], others[:1])[0].shape[1:]
    tokens = tokens.long().clamp_max(torch.iinfo(others.dtype).max)
    tokens, others = (
        x.to(others.dtype).expand(-1, *batch).contiguous()
        for x in (tokens, others.masked_fill(others == NOTHING, NOTHING - 1))
    )
    # A comparison is vectorised only if its result has the type of its operands.
    same = tokens.new_empty(len(others), *tokens.shape)
    match = same = torch.eq(tokens, others[:, None], out=same).to(torch.uint8)
    dtype = torch.uint8 if len(others) < 256 else torch.int32
    counts = same.new_zeros(ORDERS, *same.shape[1:], dtype=dtype)
    for n in range(min(ORDERS, len(tokens), len(others))):
        match = match[:-1, :-1] & same[n:, n:] if n else match
        torch.sum(match, 0, dtype=dtype, out=counts[n, : len(tokens) - n])
    return counts
