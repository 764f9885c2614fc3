"""CIDEr-D in dictionaries, with the document frequencies cached."""

import math
from collections import Counter

import torch

from capblocks.tokens import EOS


def _ngrams(words):
    return [Counter(zip(*(words[i:] for i in range(n)), strict=False)) for n in range(1, 5)]


class DictionaryCider:
    def __init__(self, references):
        self.references = [[[*words, EOS] for words in captions] for captions in references]
        self.log_images = math.log(len(references))
        self.frequencies = Counter()
        for captions in self.references:
            self.frequencies.update({g for c in captions for order in _ngrams(c) for g in order})

    def _vectors(self, words):
        vectors = [
            {
                gram: count * (self.log_images - math.log(max(1, self.frequencies[gram])))
                for gram, count in order.items()
            }
            for order in _ngrams(words)
        ]
        return [(vector, math.sqrt(sum(x * x for x in vector.values()))) for vector in vectors]

    def score(self, words, references):
        total, candidate = 0.0, self._vectors(words)
        for reference in references:
            penalty = math.exp(-((len(words) - len(reference)) ** 2) / 72)
            for (ours, norm), (theirs, their_norm) in zip(
                candidate, self._vectors(reference), strict=True
            ):
                dot = sum(min(x, theirs[g]) * theirs[g] for g, x in ours.items() if g in theirs)
                total += dot and penalty * dot / (norm * their_norm)
        return 10 * total / (4 * len(references))

    def __call__(self, tokens, image_index):
        scores = [
            [
                self.score(row[: row.index(EOS) + 1] if EOS in row else row, self.references[image])
                for row in rows
            ]
            for rows, image in zip(tokens.tolist(), image_index.tolist(), strict=True)
        ]
        return torch.tensor(scores, device=tokens.device)
