"""In how many images' references each n-gram occurs."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capblocks.metrics.references import NOTHING, ORDERS, Captions

_PAST_THE_END = 2**62


class DocumentFrequencies(nn.Module):
    """The corpus's n-grams as a tree of sorted keys, one level for each order.

    An n-gram's key joins its last token to the rank of its first n − 1 tokens in the level above.
    That fits 64 bits for any vocabulary, where packing four ids would stop at 55,000 words.
    """

    def __init__(self, corpus: Captions) -> None:
        super().__init__()
        if len(corpus) < 2:
            raise ValueError(
                "CIDEr-D weighs an n-gram by the share of images that lack it, so with one image "
                "every caption scores 0; supply the references of a larger corpus for statistics"
            )
        self.images = len(corpus)
        tokens = corpus.tokens[:-1]
        self.base = int(corpus.tokens.max()) + 1
        if self.base * (len(tokens) + 1) >= _PAST_THE_END:
            raise ValueError(f"token id {self.base - 1} is too large to be a vocabulary's")
        image = torch.arange(len(corpus)).repeat_interleave(corpus.counts)
        image = image.repeat_interleave(corpus.lengths)
        ends = (corpus.starts + corpus.lengths).repeat_interleave(corpus.lengths)
        starts, ranks = torch.arange(len(tokens)), torch.zeros_like(tokens)
        for n in range(ORDERS):
            fits = starts + n < ends[starts]
            starts = starts[fits]
            # The sort is stable, so each n-gram's occurrences stay grouped by image.
            keys, order = (ranks[fits] * self.base + tokens[starts + n]).sort(stable=True)
            starts = starts[order]
            keys, ranks = keys.unique_consecutive(return_inverse=True)
            documents = (ranks * len(corpus) + image[starts]).unique_consecutive()
            counts = (documents // len(corpus)).bincount(minlength=len(keys))
            # The last entry stands for every n-gram that the corpus lacks.
            self.register_buffer(f"keys{n}", F.pad(keys, (0, 1), value=_PAST_THE_END), False)
            self.register_buffer(f"counts{n}", F.pad(counts, (0, 1), value=1).int(), False)

    def forward(self, tokens: Tensor) -> Tensor:
        """max(1, frequency) of the n-gram at each position: ``[T, ...] -> [ORDERS, T, ...]``."""
        frequencies = torch.ones(ORDERS, *tokens.shape, dtype=torch.int32, device=tokens.device)
        known = (tokens != NOTHING) & (tokens < self.base)
        ranks, found = torch.zeros_like(tokens), known
        for n in range(min(ORDERS, len(tokens))):
            keys, counts = getattr(self, f"keys{n}"), getattr(self, f"counts{n}")
            if n:
                ranks, found = ranks[:-1], found[:-1] & known[n:]
            wanted = (ranks * self.base + tokens[n:]).where(found, _PAST_THE_END)
            ranks = torch.searchsorted(keys, wanted.contiguous())
            found = found & (keys.take(ranks) == wanted)
            frequencies[n, : len(ranks)] = counts.take(ranks.where(found, -1))
        return frequencies
