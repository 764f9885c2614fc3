"""Words and their ids."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TypeVar

from torch import Tensor

from capblocks.text.tokenizer import tokenize
from capblocks.tokens import BOS, EOS, PAD, UNK

Caption = str | Sequence[str]
T = TypeVar("T")

# The tokenizer lower-cases, so no caption can spell one of these.
_SPECIAL = ("<PAD>", "<BOS>", "<EOS>", "<UNK>")


def _words(caption: Caption) -> Sequence[str]:
    return tokenize(caption) if isinstance(caption, str) else caption


def _several(name: str, items: Iterable[T]) -> Iterable[T]:
    """A lone string would be taken letter by letter."""
    if isinstance(items, str):
        raise TypeError(f"{name} must be a list, got the string {items!r}")
    return items


class Vocabulary:
    """Numbers ``words`` from 4, after PAD, BOS, EOS and UNK.

    Wherever a caption is expected, pass its text or its list of words.

    Example:
        >>> vocabulary = Vocabulary.build(["A dog runs.", "A dog sleeps."], min_count=2)
        >>> vocabulary.words
        ('a', 'dog')
        >>> vocabulary.encode("A dog barks")
        [4, 5, 3]
        >>> vocabulary.decode([4, 5, vocabulary.eos, 4])
        'a dog'
    """

    pad, bos, eos, unk = PAD, BOS, EOS, UNK

    def __init__(self, words: Iterable[str]) -> None:
        self.words = tuple(_several("words", words))
        self.tokens = _SPECIAL + self.words
        # Words alone, so that no caption's text can smuggle in a special id.
        self._ids = {word: index for index, word in enumerate(self.words, len(_SPECIAL))}
        if len(set(self.tokens)) < len(self.tokens):
            repeated = [token for token, count in Counter(self.tokens).items() if count > 1]
            raise ValueError(f"words must be distinct and not reserved, got {repeated} again")

    @classmethod
    def build(cls, captions: Iterable[Caption], *, min_count: int = 5) -> "Vocabulary":
        """The words seen at least ``min_count`` times, most frequent first."""
        counts = Counter(chain.from_iterable(map(_words, _several("captions", captions))))
        kept = [word for word, count in counts.items() if count >= min_count]
        kept = [word for word in kept if word not in _SPECIAL]
        return cls(sorted(kept, key=lambda word: (-counts[word], word)))

    def __len__(self) -> int:
        return len(self.tokens)

    def __contains__(self, word: str) -> bool:
        return word in self._ids

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.words == other.words

    def __repr__(self) -> str:
        return f"Vocabulary({len(self.words)} words)"

    def ids(self, words: Iterable[str]) -> list[int]:
        """The ids of those words that are known, as for ``banned`` and ``bad_endings``."""
        return [self._ids[word] for word in _several("words", words) if word in self._ids]

    def encode(self, caption: Caption) -> list[int]:
        """A caption's ids, with UNK for unknown words and without EOS."""
        return [self._ids.get(word, UNK) for word in _words(caption)]

    def encode_references(self, references: Iterable[Iterable[Caption]]) -> list[list[list[int]]]:
        """Each image's captions as ids, where each unknown word gets its own id past the last.

        Scores against these are the scores against the text, and a generated UNK matches nothing.
        """
        ids = dict(self._ids)

        def encode(caption: Caption) -> list[int]:
            return [ids.setdefault(word, len(_SPECIAL) + len(ids)) for word in _words(caption)]

        return [[*map(encode, _several("an image's captions", each))] for each in references]

    def decode(self, ids: Tensor | Iterable[int]) -> str:
        """One caption's text, up to its first EOS."""
        if isinstance(ids, Tensor) and ids.ndim != 1:
            raise ValueError(f"ids must have shape [T], got {list(ids.shape)}")
        words = []
        for index in ids.tolist() if isinstance(ids, Tensor) else ids:
            if index == EOS:
                break
            if not 0 <= index < len(self.tokens):
                raise ValueError(f"id {index} is outside a vocabulary of {len(self.tokens)}")
            if index not in (PAD, BOS):
                words.append(self.tokens[index])
        return " ".join(words)
