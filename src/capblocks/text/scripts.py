"""Tokens of text in any script, including those that the COCO evaluation can't cut into words."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import regex

from capblocks.errors import InputError
from capblocks.text._characters import KNOWN_MARKS
from capblocks.text.tokenizer import Span, tokenize, tokenize_with_spans

Split = Callable[[str], list[str]]

# Unicode's line-breaking class SA is Thai, Lao, Khmer, Burmese and their kin.
_SCRIPTS = (
    r"\p{Han}\p{Hiragana}\p{Katakana}ーｰ\p{Bopomofo}\p{Yi}\p{Tibetan}\p{Javanese}\p{Balinese}"
)
_LETTER = r"[\p{L}\p{M}\p{N}]"
UNSPACED = rf"[[{_SCRIPTS}\p{{Line_Break=SA}}]&&{_LETTER}]"
_SPACED = rf"[{_LETTER}--{UNSPACED}]"
_EMOJI_MARKS = r"[\p{Variation_Selector}\p{Me}]"
# Where PTB loses everyday marks, the whole script counts, so that its captions are all cut alike.
_SHREDDED = r"\p{Gurmukhi}\p{Oriya}\p{Kannada}\p{Malayalam}\p{Sinhala}"
_LOST = rf"[{_SHREDDED}[\p{{M}}--{KNOWN_MARKS}--{_EMOJI_MARKS}][\p{{L}}--[\0-\uffff]]]"

_TOKEN = regex.compile(
    rf"{UNSPACED}|(?!{_EMOJI_MARKS}){_SPACED}++(?:(?:[-'’\u200c\u200d]|(?<=\d)[.,:](?=\d)){_SPACED}++)*+"
    r"|\p{S}",
    regex.V1,
)
_BEYOND_PTB = regex.compile(rf"[{UNSPACED}{_LOST}、。！，？]", regex.V1)
_IS_LOST = regex.compile(rf"[{_LOST}--{UNSPACED}]", regex.V1)
_IS_UNSPACED = regex.compile(UNSPACED, regex.V1)
# A corpus is beyond PTB if this share of its captions lose a mark, or are this much unspaced.
_SHARE_OF_CAPTIONS, _SHARE_OF_CHARACTERS = 0.01, 0.1


def _suits_ptb(caption: str) -> bool:
    return caption.isascii() or not _BEYOND_PTB.search(caption)


def tokenize_unicode(caption: str) -> list[str]:
    """The COCO evaluation's tokens, unless it would lose a mark or leave a sentence uncut.

    Such a caption gives its words in lower case and without punctuation. In a script written
    without spaces, each character is a word.

    >>> tokenize_unicode("A dog can't swim."), tokenize_unicode("穿T恤的人。")
    (['a', 'dog', 'ca', "n't", 'swim'], ['穿', 't', '恤', '的', '人'])
    """
    if _suits_ptb(caption):
        return tokenize(caption)
    return [token.lower() for token in _TOKEN.findall(caption)]


def unicode_spans(caption: str) -> Iterator[Span]:
    """The same tokens, each with its place in the caption."""
    if _suits_ptb(caption):
        return tokenize_with_spans(caption)
    return ((found[0].lower(), *found.span()) for found in _TOKEN.finditer(caption))


def is_unspaced(token: str) -> bool:
    return not token.isascii() and bool(_IS_UNSPACED.match(token))


TOKENIZERS: dict[str, Split] = {"unicode": tokenize_unicode, "ptb": tokenize, "spaces": str.split}


def named_tokenizer(name: str) -> Split:
    if name not in TOKENIZERS:
        raise InputError(f"there is no tokenizer {name!r}; choose from {', '.join(TOKENIZERS)}")
    return TOKENIZERS[name]


def splitter(tokenizer: str | Split) -> Split:
    """One of ours by its name, or a user's function with its results checked."""
    if isinstance(tokenizer, str):
        return named_tokenizer(tokenizer)

    def split(text: str) -> list[str]:
        # As sacrebleu's tokenizers do, it may give one text with spaces between the words.
        words = cut if isinstance(cut := tokenizer(text), str) else list(cut)
        if isinstance(cut, Mapping) or not all(isinstance(word, str) for word in words):
            raise InputError(f"the tokenizer must give a text's words, got {cut!r:.80}")
        return (words if isinstance(words, str) else " ".join(words)).split()

    return split


def suited_tokenizer(captions: Iterable[str]) -> str:
    """``"ptb"`` if it can cut these captions, give or take a quoted sign, or ``"unicode"``."""
    beyond = [
        not text.isascii()
        and bool(
            _IS_LOST.search(text)
            or len(_BEYOND_PTB.findall(text)) >= _SHARE_OF_CHARACTERS * len(text)
        )
        for text in captions
    ]
    return "unicode" if sum(beyond) >= max(1, _SHARE_OF_CAPTIONS * len(beyond)) else "ptb"
