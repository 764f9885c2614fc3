"""The rules on which word may come next, shared by greedy decoding, sampling and beam search."""

import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from capblocks.tokens import BOS, EOS, PAD, UNK
from capblocks.tuned.conditions import is_eager

# What a forbidden EOS scores: if every word is forbidden too, the caption ends rather than fails.
LAST_RESORT = -1e30


@dataclass(frozen=True, kw_only=True)
class Constraints:
    """The rules of every decoding function, which takes them as ``constraints`` or as keywords.

    PAD, BOS and UNK are never generated. If the rules leave no word, the caption ends there;
    where that breaks a rule, greedy decoding and beam search score its EOS −1e30.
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
    prefix: Sequence[int] = ()
    """Ids that every caption starts with, whatever the other rules say. They count as tokens."""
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
        # Read once: an iterator would be spent after the first step.
        for name in "banned", "bad_endings", "prefix":
            object.__setattr__(self, name, _integers(name, getattr(self, name)))
        if len(self.prefix) > self.max_length or self.eos in self.prefix:
            raise ValueError(f"prefix must fit max_length and hold no EOS, got {self.prefix}")

    @classmethod
    def of(cls, constraints: "Constraints | None", changes: Mapping[str, Any]) -> "Constraints":
        if constraints is None:
            return cls(**changes)
        if not isinstance(constraints, Constraints):
            raise TypeError(f"constraints must be Constraints, got {type(constraints).__name__}")
        return replace(constraints, **changes) if changes else constraints

    def apply_(self, scores: Tensor, history: Tensor) -> Tensor:
        """Strike forbidden words from scores ``[B, G, V]``, given the history ``[B, G, t]``."""
        length = history.shape[-1]
        if length < len(self.prefix):
            word = _ids("prefix", {self.prefix[length]}, scores)
            own = scores.index_select(-1, word)
            return scores.fill_(-torch.inf).index_copy_(-1, word, own)
        special = {self.pad, self.bos, self.eos, self.unk} - {None}
        _check_ids("the special tokens", special, scores)
        banned = {*special, *self.banned} - {self.eos}
        scores.index_fill_(-1, _ids("banned", banned, scores), -torch.inf)
        if 0 < self.no_repeat_ngram <= length:
            ngrams = history.unfold(-1, self.no_repeat_ngram, 1)
            tail = history[..., None, length - self.no_repeat_ngram + 1 :]
            repeats = (ngrams[..., :-1] == tail).all(-1)
            penalty = torch.where(repeats, -torch.inf, 0.0).to(scores.dtype)
            scores.scatter_add_(-1, ngrams[..., -1], penalty)
        if length < self.min_length or self.eos in self.banned:
            scores[..., self.eos].fill_(LAST_RESORT)
        else:  # a finished caption's EOS counts as a repeat, and a row of −∞ gives NaN gradients
            scores[..., self.eos].clamp_min_(LAST_RESORT)
        if len(self.bad_endings):
            endings = _ids("bad_endings", {*self.bad_endings} - {self.eos}, scores)
            if length:
                dangling = (history[..., -1:] == endings).any(-1)
                scores[..., self.eos].masked_fill_(dangling, LAST_RESORT)
            if length == self.max_length - 1:
                scores.index_fill_(-1, endings, -torch.inf)
        return scores


def _integers(name: str, ids: Iterable[Any]) -> tuple[int, ...]:
    integers = []
    for index in ids:
        try:
            integers.append(operator.index(index))
        except TypeError:
            raise ValueError(f"{name} must be ids, as from Vocabulary.ids, got {index!r}") from None
    return tuple(integers)


def _check_ids(name: str, ids: set, scores: Tensor) -> None:
    for index in ids:
        if not 0 <= index < scores.shape[-1]:
            raise ValueError(f"{name} must be ids below {scores.shape[-1]}, got {index}")


def _ids(name: str, ids: set, scores: Tensor) -> Tensor:
    _check_ids(name, ids, scores)
    if not is_eager(scores):
        return torch.tensor(sorted(ids), dtype=torch.long, device=scores.device)
    return _on_device(frozenset(map(int, ids)), scores.device)


@cache
def _on_device(ids: frozenset[int], device: torch.device) -> Tensor:
    """Kept for good: a copy from the host would stall each step, and CUDA graphs point here."""
    with torch.inference_mode(False):
        return torch.tensor(sorted(ids), dtype=torch.long, device=device)
