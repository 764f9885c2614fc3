"""In how many images' references each n-gram occurs."""

import random

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capblocks.metrics.references import NOTHING, ORDERS, Captions

_LARGEST_EXACT_RADIX = 2**16
_MIXING_RADIX = -0x61C8864680B583EB  # 2^64 over the golden ratio, as a signed integer
_EVICTION_ROUNDS = 500


class DocumentFrequencies(nn.Module):
    """A hash table from n-grams to counts, in which a lookup is two probes and no search.

    An n-gram's key is its ids as the digits of a 64-bit number. Ids past 65,533 don't fit, and
    make it a fingerprint instead, which two given n-grams share with a chance of about 2^-64.
    """

    keys: Tensor
    counts: Tensor
    squared_idf: Tensor  # by count

    def __init__(self, corpus: Captions) -> None:
        super().__init__()
        if len(corpus) < 2:
            raise ValueError(
                "CIDEr-D weighs an n-gram by the share of images that lack it, so with one image "
                "every caption scores 0; supply the references of a larger corpus for statistics"
            )
        idf = (len(corpus) / torch.arange(len(corpus) + 1).clamp_min(1).double()).log()
        keep_float64(self, "squared_idf", idf.square())
        self.unseen = int(corpus.tokens.max()) + 1  # stands for every id that the corpus lacks
        fits = self.unseen + 2 <= _LARGEST_EXACT_RADIX
        self.radix = _LARGEST_EXACT_RADIX if fits else _MIXING_RADIX
        keys, counts = self._count(corpus)
        self.bits, self.multipliers, entries = _cuckoo_table(keys)
        # An empty slot holds −1, which picks the padding: a key that no n-gram has.
        self.register_buffer("keys", F.pad(keys, (0, 1))[entries], persistent=False)
        self.register_buffer("counts", F.pad(counts, (0, 1))[entries], persistent=False)

    def _keys(self, tokens: Tensor) -> Tensor:
        """Of the n-gram at each position, ``[ORDERS, T, ...]``; any number where none fits."""
        digits = tokens.long().clamp_max(self.unseen) - NOTHING
        keys = digits.expand(ORDERS, *digits.shape).contiguous()
        for n in range(1, min(ORDERS, len(tokens))):
            keys[n, :-n] = digits[n:].add(keys[n - 1, :-n], alpha=self.radix)
        return keys

    def _count(self, corpus: Captions) -> tuple[Tensor, Tensor]:
        tokens = corpus.tokens[:-1]
        image = torch.arange(len(corpus)).repeat_interleave(corpus.counts)
        image = image.repeat_interleave(corpus.lengths)
        room = (corpus.starts + corpus.lengths).repeat_interleave(corpus.lengths)
        room -= torch.arange(len(tokens))
        distinct, counts = [], []
        for n, keys in enumerate(self._keys(tokens)):
            # The sort is stable, so each n-gram's occurrences stay grouped by image.
            keys, order = keys[room > n].sort(stable=True)
            keys, ranks = keys.unique_consecutive(return_inverse=True)
            documents = (ranks * len(corpus) + image[room > n][order]).unique_consecutive()
            frequencies = (documents // len(corpus)).bincount(minlength=len(keys))
            # Most n-grams occur in one image, and weigh the same as those that occur in none.
            distinct.append(keys[frequencies > 1])
            counts.append(frequencies[frequencies > 1].int())
        return torch.cat(distinct), torch.cat(counts)

    def forward(self, tokens: Tensor) -> Tensor:
        """Each position's frequencies, with 0 for 1: ``[T, ...] -> [ORDERS, T, ...]``."""
        keys = self._keys(tokens).flatten()
        first, second = (_slots(keys, self.bits, multiplier) for multiplier in self.multipliers)
        slots = second.addcmul_(first.sub(second), self.keys.index_select(0, first).eq_(keys))
        found = self.keys.index_select(0, slots).eq_(keys)
        return (self.counts.index_select(0, slots) * found.int()).view(ORDERS, *tokens.shape)

    def squared_idf_of(self, tokens: Tensor) -> Tensor:
        """The same shapes, in float64."""
        counts = self(tokens)
        return (
            self.squared_idf.view(torch.float64).index_select(0, counts.flatten()).view_as(counts)
        )


def keep_float64(module: nn.Module, name: str, values: Tensor) -> None:
    """As integer bits, so that casting an enclosing model to half precision spares them."""
    module.register_buffer(name, values.view(torch.int64), persistent=False)


def _slots(keys: Tensor, bits: int, multiplier: int) -> Tensor:
    return (keys * multiplier).bitwise_right_shift_(64 - bits).bitwise_and_(2**bits - 1)


def _cuckoo_table(keys: Tensor) -> tuple[int, list[int], Tensor]:
    """Place each key in one of its two slots, and return which key each slot holds.

    All keys without a slot claim one at once, and those that they evict try their other one.
    """
    bits, rng = (3 * len(keys) + 1).bit_length(), random.Random(0)
    while True:
        multipliers = [rng.randrange(-(2**63), 2**63) | 1 for _ in range(2)]
        first, second = (_slots(keys, bits, multiplier) for multiplier in multipliers)
        entries = torch.full((2**bits,), -1)
        homeless, wanted = torch.arange(len(keys)), first
        for _ in range(_EVICTION_ROUNDS):
            before = entries[wanted]
            entries[wanted] = homeless
            homeless = before.where(entries[wanted] == homeless, homeless)
            homeless, lost = homeless[homeless >= 0], wanted[homeless >= 0]
            if not len(homeless):
                return bits, multipliers, entries
            wanted = first[homeless] + second[homeless] - lost
        bits += rng.random() < 0.25  # new hash functions nearly always do; now and then, grow
