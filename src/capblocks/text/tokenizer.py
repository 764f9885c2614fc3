"""The tokenizer of the COCO caption evaluation, in pure Python.

Published scores are computed on the output of Stanford's PTB tokenizer 3.4.1, lower-cased, less a
list of punctuation. This module gives the same tokens without Java. Runs of ordinary words are
split in one step; anything else goes token by token through the rules in `_rules`.
"""

import re
from collections.abc import Iterator

from capblocks.text._abbreviations import CLOSING, NUMBERING, OPENING
from capblocks.text._characters import simplify
from capblocks.text._rules import FUSED_WORDS, RULES

Span = tuple[str, int, int]

# The evaluation means to drop brackets too, but looks for "-LRB-" after lower-casing.
_PUNCTUATION = frozenset({"'", "''", "`", "``", ".", "...", "?", "!", ",", ":", ";", "-", "--"})

_LINE_BREAK = re.compile("[\n\v\f\r\x85\u2028\u2029]")

# The evaluation reads a caption as a line of a file, and some rules look two characters ahead.
_END = "\n\n"

# No pattern sees further ahead than this, which keeps the time linear whatever the input.
_HORIZON = 1000

# Text whose tokens are plain to see, because a space ends each word before any rule could join it
# to more. A stop before another stop is left to the rules, as it may begin ". . ."
_ORDINARY_WORDS = re.compile(
    r"""
    (?: [A-Za-z]++ (?: (?:-[A-Za-z]++)++ | 's )?+ ,?+ [ \n]++  # dog, hot-dog, dog's
      | (?: , | 's | \.(?![ ]\.) ) [ \n]++                    # the same, already spaced out
    )*+
    (?: (?P<stopped>[A-Za-z]{2,}+) \.(?![ ]\.) [ \n]++ )?+    # a last word, with its full stop
    """,
    re.VERBOSE,
)
_ABBREVIATIONS = frozenset(word.lower() for word in CLOSING | NUMBERING | OPENING)


def tokenize(caption: str) -> list[str]:
    """Split a caption into the tokens that the COCO evaluation scores.

    Tokens are lower case and hold no whitespace. Most punctuation is dropped, contractions are
    split, abbreviations keep their full stop and brackets get names:

    >>> tokenize("A man's dog can't swim.")
    ['a', 'man', "'s", 'dog', 'ca', "n't", 'swim']
    >>> tokenize('The "St. Louis" T-shirt ($5.50)')
    ['the', 'st.', 'louis', 't-shirt', '-lrb-', '$', '5.50', '-rrb-']

    The result differs from the official tokenizer's in three ways:

    - A caption stands alone, and a line break inside it is a space. The official tokenizer reads
      on into the next caption, so there a final "B." loses its stop if "A dog" comes next.
    - A token of more than 1,000 characters is cut into pieces.
    - Letters that Unicode added after version 6 are kept, and case follows Python's rules.
    """
    words, end = _ordinary_words(text := _as_a_line(caption), 0)
    is_whole = end == len(text)  # as nearly every caption is
    return (
        words if is_whole else words + [word for run, _, _ in _runs(caption, end) for word in run]
    )


def tokenize_with_spans(caption: str) -> Iterator[Span]:
    """The same tokens, each with where it starts and ends in the caption."""
    for words, start, end in _runs(caption):
        written = caption[start:end].lower()
        if len(written) == end - start and all(word in written for word in words):
            place = 0
            for word in words:
                place = max(place, written.find(word, place))
                yield word, start + place, start + (place := place + len(word))
        else:  # respelt, as brackets are
            yield from ((word, end if n else start, end) for n, word in enumerate(words))


def _as_a_line(caption: str) -> str:
    return (caption if caption.isprintable() else _LINE_BREAK.sub(" ", caption)) + _END


def _runs(caption: str, position: int = 0) -> Iterator[tuple[list[str], int, int]]:
    text = _as_a_line(caption)
    simplified = simplify(text)
    while position < len(text):
        words, end = _ordinary_words(text, position)
        if end == position:
            words, end = _one_token(text, simplified, position)
        yield words, position, min(end, len(caption))
        position = end


def _ordinary_words(text: str, start: int) -> tuple[list[str], int]:
    """The tokens from `start` on that need no rules, if any, and where they end."""
    run = _ORDINARY_WORDS.match(text, start, start + _HORIZON)
    assert run is not None  # the pattern matches the empty string
    end = run.end()
    if run["stopped"] and run["stopped"].lower() in _ABBREVIATIONS:
        end = run.start("stopped")
    words = text[start:end].lower().replace(".", "").replace(",", "").replace("'", " '").split()
    return (words, end) if FUSED_WORDS.isdisjoint(words) else ([], start)


def _one_token(text: str, simplified: str, start: int) -> tuple[list[str], int]:
    """The words of the token at `start` (none for punctuation, two for "1 1/2"), and its end."""
    token, end = "", start + 1  # a character that no rule knows is skipped
    longest, horizon = start, start + _HORIZON
    for _, pattern, spell in RULES:
        match = pattern.match(simplified, start, horizon)
        if match and match.end() > longest:
            longest, end = match.end(), match.end(1)
            token = spell(text[start:end])
    return ([] if token in _PUNCTUATION else token.lower().split()), end
