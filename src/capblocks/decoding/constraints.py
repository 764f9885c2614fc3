"""The rules on which word may come next, shared by greedy decoding, sampling and beam search."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from capblocks.tokens import BOS, EOS, PAD, UNK

# What a forbidden EOS scores: if every word is forbidden too, the caption ends rather than fails.
LAST_RESORT = -1e30


@dataclass(frozen=True, kw_only=True)
class Constraints:
    """The keyword options of every decoding function.

    PAD, BOS and UNK are never generated. If the rules leave no word, the caption ends there.
    """

    max_length: int = 20
    """The most tokens in a caption, counting its EOS."""
    min_length: int = 0
    """The fewest words before EOS."""
    no_repeat_ngram: int = 0
    """No n-gram of this size occurs twice. 0 allows repeats."""
    banned: Collection[int] = ()
    """Ids that are never generated."""
    bad_endings: Collection[int] = ()
    """Ids that are never a caption's last word, at the length limit too."""
    bos: int = BOS
    eos: int = EOS
    pad: int = PAD
    unk: int | None = UNK
    """``None`` if there is no such id, or to let it be generated."""

    def __post_init__(self) -> None:
        if self.max_length < 1 or not 0 <= self.min_length <= self.max_length:
            raise ValueError(
                "max_length must be at least 1 and min_length from 0 to max_length, "
                f"got {self.max_length} and {self.min_length}"
            )
        if self.no_repeat_ngram < 0:
            raise ValueError(f"no_repeat_ngram must not be negative, got {self.no_repeat_ngram}")

    def apply_(self, scores: Tensor, history: Tensor) -> Tensor:
        """Strike forbidden words from scores ``[B, G, V]``, given the history ``[B, G, t]``."""
        length = history.shape[-1]
        reserved = {self.pad, self.bos, self.unk} - {self.eos, None}
        scores.index_fill_(-1, _ids("banned", {*reserved, *self.banned}, scores), -torch.inf)
        if 0 < self.no_repeat_ngram <= length:
            ngrams = history.unfold(-1, self.no_repeat_ngram, 1)
            tail = history[..., None, length - self.no_repeat_ngram + 1 :]
            repeats = (ngrams[..., :-1] == tail).all(-1)
            penalty = torch.where(repeats, -torch.inf, 0.0).to(scores.dtype)
            scores.scatter_add_(-1, ngrams[..., -1], penalty)
        if length < self.min_length or self.eos in self.banned:
            scores[..., self.eos] = LAST_RESORT
        if len(self.bad_endings):
            endings = _ids("bad_endings", {*self.bad_endings} - {self.eos}, scores)
            if length:
                dangling = (history[..., -1:] == endings).any(-1)
                scores[..., self.eos].masked_fill_(dangling, LAST_RESORT)
            if length == self.max_length - 1:
                scores.index_fill_(-1, endings, -torch.inf)
        return scores


def _ids(name: str, ids: set, scores: Tensor) -> Tensor:
    vocab_size = scores.shape[-1]
    for index in ids:
        if isinstance(index, str) or not 0 <= index < vocab_size:
            raise ValueError(
                f"{name} and the special tokens must be ids below {vocab_size}, got {index!r}"
            )
    if torch.compiler.is_compiling():
        return torch.tensor(sorted(ids), dtype=torch.long, device=scores.device)
    return _on_device(frozenset(map(int, ids)), scores.device)


@cache
def _on_device(ids: frozenset[int], device: torch.device) -> Tensor:
    """Kept for good: a copy from the host would stall each step, and CUDA graphs point here."""
    with torch.inference_mode(False):
        return torch.tensor(sorted(ids), dtype=torch.long, device=device)
