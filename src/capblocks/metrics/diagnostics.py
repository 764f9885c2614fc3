"""Signs of a degenerate captioner that the metrics miss, or even reward."""

from collections.abc import Sequence
from typing import NamedTuple

# Words such as "up", "by", "inside" and "behind" are left out, since they also serve as adverbs:
# "a train passes by" is complete. "On" and "in" seldom do, and often end a caption that was cut.
_ARTICLES = ("a", "an", "the")
_PREPOSITIONS = (
    *("against", "among", "at", "atop", "beside", "between", "during", "for", "from", "in"),
    *("into", "near", "of", "on", "onto", "to", "toward", "towards", "under", "upon", "with"),
)
_CONJUNCTIONS = ("and", "as", "because", "but", "or", "than", "that", "while", "whilst")
_COPULAS = ("am", "are", "is", "was", "were")

#: English words that leave a caption unfinished.
BAD_ENDINGS = frozenset(_ARTICLES + _PREPOSITIONS + _CONJUNCTIONS + _COPULAS)


class Diagnostics(NamedTuple):
    """What a set of generated captions looks like, whatever the references say."""

    mean_length: float  #: in tokens
    distinct: float  #: different captions, as a share of all captions
    bad_endings: float  #: the share of captions whose last token is in `BAD_ENDINGS`


def diagnose(captions: Sequence[Sequence[str]]) -> Diagnostics:
    """Describe tokenized captions.

    >>> diagnose([["a", "dog"], ["a", "dog"], ["a", "cat", "on", "a"], []])
    Diagnostics(mean_length=2.0, distinct=0.75, bad_endings=0.25)
    """
    # The tokenizer takes the "a." of "a man with a." for an initial, and leaves its stop on.
    endings = [words[-1].rstrip(".") for words in captions if words]
    return Diagnostics(
        mean_length=sum(map(len, captions)) / len(captions),
        distinct=len(set(map(tuple, captions))) / len(captions),
        bad_endings=sum(word in BAD_ENDINGS for word in endings) / len(captions),
    )
