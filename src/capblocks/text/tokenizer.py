"""The tokenizer of the COCO caption evaluation, in pure Python."""

import re

_TOKEN = re.compile(r"\w+(?=n't\b)|n't\b|'(?:s|m|d|re|ve|ll)\b|\d+(?:[.,:]\d+)+|\w+(?:[-/]\w+)*")


def tokenize(caption: str) -> list[str]:
    """Split a caption into lower-case tokens, without punctuation.

    >>> tokenize("A man's dog can't swim.")
    ['a', 'man', "'s", 'dog', 'ca', "n't", 'swim']
    """
    return _TOKEN.findall(caption.lower())
