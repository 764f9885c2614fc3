"""A model's words: how captions are cut into them, their ids, and how they are written out."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import chain, count
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from capblocks.errors import InputError
from capblocks.files import describes, read_versioned, versioned, write_json
from capblocks.outputs import Kind, check_output
from capblocks.text.scripts import TOKENIZERS, named_tokenizer
from capblocks.text.spelling import Spelling
from capblocks.text.subwords import UNKNOWN, Subwords
from capblocks.tokens import BOS, EOS, PAD, UNK

Caption = str | Sequence[str]
T = TypeVar("T")

_SPECIAL = ("<PAD>", "<BOS>", "<EOS>", UNKNOWN)
_SAVED = Kind("a vocabulary", lambda path: describes(path, "vocabulary"))


def _several(name: str, items: Iterable[T]) -> Iterable[T]:
    """A lone string would be taken letter by letter."""
    if isinstance(items, str):
        raise TypeError(f"{name} must be a list, got the string {items!r}")
    return items


class Vocabulary:
    """Numbers ``words`` from 4, after PAD, BOS, EOS and UNK. :meth:`build` makes one from captions.

    Wherever a caption is expected, pass its text or its list of words.

    Args:
        tokenizer: What cuts a text into words: ``"unicode"``
            (:func:`~capblocks.text.tokenize_unicode`), ``"ptb"``
            (:func:`~capblocks.text.tokenize`), ``"spaces"``, or a Hugging Face tokenizer,
            its name or its folder.

    Example:
        >>> vocabulary = Vocabulary.build(["A dog runs.", "A dog can't swim."], min_count=1)
        >>> vocabulary.words
        ('a', 'dog', 'ca', "n't", 'runs', 'swim')
        >>> vocabulary.encode("A dog barks")
        [4, 5, 3]
        >>> vocabulary.decode([[4, 5, 6, 7, 9, vocabulary.eos, 4], [5, 8]])
        ["A dog can't swim.", 'Dog runs.']
    """

    pad, bos, eos, unk = PAD, BOS, EOS, UNK

    def __init__(self, words: Iterable[str], tokenizer: Any = "unicode") -> None:
        self.words = tuple(_several("words", words))
        self.tokens = _SPECIAL + self.words
        is_ready = isinstance(tokenizer, Subwords) or (
            isinstance(tokenizer, str) and tokenizer in TOKENIZERS
        )
        self.tokenizer: str | Subwords = tokenizer if is_ready else Subwords.of(tokenizer)
        self._spelling: Spelling | None = None
        # Words alone, so that no caption's text can smuggle in a special id.
        self._ids = {word: index for index, word in enumerate(self.words, len(_SPECIAL))}
        if len(set(self.tokens)) < len(self.tokens):
            repeated = [token for token, uses in Counter(self.tokens).items() if uses > 1]
            raise ValueError(f"words must be distinct and not reserved, got {repeated} again")

    @classmethod
    def build(
        cls, captions: Iterable[Caption], *, min_count: int = 5, tokenizer: Any = "unicode"
    ) -> "Vocabulary":
        """The words seen at least ``min_count`` times, most frequent first.

        With the default tokenizer it also learns how the captions are written, for :meth:`decode`.
        """
        return cls((), tokenizer).extended(captions, min_count=min_count)

    def extended(
        self,
        captions: Iterable[Caption],
        *,
        min_count: int = 5,
        words: Sequence[Sequence[str]] | None = None,
    ) -> "Vocabulary":
        """With the new words of more captions after its own, whose ids stay as they are.

        Pass each caption's ``words`` if you have cut them already.
        """
        captions = list(_several("captions", captions))
        words = list(map(self.split, captions)) if words is None else words
        counts = Counter(chain.from_iterable(words))
        new = [
            w for w, n in counts.items() if n >= min_count and w not in self and w not in _SPECIAL
        ]
        larger = Vocabulary(
            [*self.words, *sorted(new, key=lambda w: (-counts[w], w))], self.tokenizer
        )
        texts = [n for n, caption in enumerate(captions) if isinstance(caption, str)]
        larger._spelling = self._spelling
        if texts and self.tokenizer == "unicode":
            rare = {word for word in counts if word not in larger}
            learnt = Spelling.learn(
                [str(captions[n]) for n in texts], [words[n] for n in texts], rare
            )
            larger._spelling = learnt.beside(self._spelling or Spelling(), set(counts))
        return larger

    def __len__(self) -> int:
        return len(self.tokens)

    def __contains__(self, word: str) -> bool:
        return word in self._ids

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.words == other.words

    def __repr__(self) -> str:
        return f"Vocabulary({len(self.words)} words)"

    @property
    def score_tokenizer(self) -> str:
        """What its captions are scored by: a built-in tokenizer that was chosen for it holds."""
        return str(self.tokenizer) if self.tokenizer in ("ptb", "spaces") else "auto"

    def split(self, caption: Caption) -> Sequence[str]:
        """A caption's words, known or not."""
        if not isinstance(caption, str):
            return caption
        cut = self.tokenizer
        return (named_tokenizer(cut) if isinstance(cut, str) else cut)(caption)

    def ids(self, words: Iterable[str]) -> list[int]:
        """The ids of those words that are known, as for ``banned`` and ``bad_endings``."""
        return [self._ids[word] for word in _several("words", words) if word in self._ids]

    def encode(self, caption: Caption) -> list[int]:
        """A caption's ids, with UNK for unknown words and without EOS."""
        return [self._ids.get(word, UNK) for word in self.split(caption)]

    def encode_references(self, references: Iterable[Iterable[Caption]]) -> list[list[list[int]]]:
        """Each image's captions as ids, where each unknown word gets its own id past the last.

        Scores against these are the scores against the text, and a generated UNK matches nothing.
        """
        id_of = defaultdict(count(len(self)).__next__, self._ids).__getitem__

        def encode(caption: Caption) -> list[int]:
            return list(map(id_of, self.split(caption)))

        return [[*map(encode, _several("an image's captions", each))] for each in references]

    def words_of(self, ids: Any) -> list[str]:
        """One caption's words, up to its first EOS."""
        words = []
        for index in ids.tolist() if hasattr(ids, "tolist") else ids:
            if index == EOS:
                break
            if not 0 <= index < len(self.tokens):
                raise ValueError(f"id {index} is outside a vocabulary of {len(self.tokens)}")
            if index not in (PAD, BOS):
                words.append(self.tokens[index])
        return words

    def pieces(self, words: Sequence[str]) -> list[str]:
        """What each word adds to the caption's text, with any space or punctuation."""
        if isinstance(self.tokenizer, Subwords):
            return self.tokenizer.pieces(words)
        if self._spelling is not None:
            return self._spelling.pieces(words)
        return [" " * bool(number) + word for number, word in enumerate(words)]

    def decode(self, ids: Any) -> Any:
        """A caption's text, up to its first EOS. Ids ``[..., T]`` give nested lists of texts."""
        rows = ids.tolist() if hasattr(ids, "tolist") else list(ids)
        if getattr(ids, "ndim", 1) > 1 or (rows and np.ndim(rows[0])):
            return list(map(self.decode, rows))
        if isinstance(self.tokenizer, Subwords):
            return self.tokenizer.text(self.words_of(rows))
        return "".join(self.pieces(self.words_of(rows)))

    def save(self, path: str | Path) -> None:
        """Write the words, the tokenizer and the spelling to one JSON file."""
        check_output(Path(path), _SAVED)
        write_json(Path(path), versioned("vocabulary", self.to_dict()))

    @classmethod
    def load(cls, path: str | Path) -> "Vocabulary":
        """Read what :meth:`save` wrote."""
        try:
            return cls.from_dict(read_versioned(Path(path), "vocabulary"))
        except (KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged: {error!r}") from error

    def to_dict(self) -> dict[str, Any]:
        """As JSON values."""
        cut = self.tokenizer
        return {
            "words": list(self.words),
            "tokenizer": cut if isinstance(cut, str) else json.loads(cut.description),
            "spelling": self._spelling and asdict(self._spelling),
        }

    @classmethod
    def from_dict(cls, saved: Any) -> "Vocabulary":
        """From :meth:`to_dict`'s result, or from format version 1's bare list of words."""
        saved = saved if isinstance(saved, dict) else {"words": saved, "tokenizer": "ptb"}
        words, cut = saved["words"], saved["tokenizer"]
        if not (isinstance(words, list) and all(isinstance(word, str) for word in words)):
            raise TypeError("a vocabulary must be a list of words")
        if isinstance(cut, str):
            named_tokenizer(cut)  # a saved file never chooses what is downloaded
        vocabulary = cls(words, cut if isinstance(cut, str) else Subwords(json.dumps(cut)))
        vocabulary._spelling = Spelling(**saved["spelling"]) if saved.get("spelling") else None
        return vocabulary
