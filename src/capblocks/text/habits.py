"""What a corpus says about its captions' lengths, endings and rare words."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

Captions = Sequence[Sequence[str]]

_OUTLIERS_IN_A_THOUSAND = 5
_ENDINGS_EXPECTED, _SHARE_OF_USUAL = 3, 0.03
_USUAL_MIN_COUNT, _MOST_UNKNOWN = 5, 0.05


def length_limit(captions: Captions) -> int:
    """Enough tokens, with EOS, for all captions but the five longest in each full thousand.

    >>> length_limit([["a", "dog"], ["a", "wet", "dog"]])
    4
    """
    lengths = sorted(map(len, captions), reverse=True)
    return 1 + max(1, lengths[_OUTLIERS_IN_A_THOUSAND * (len(lengths) // 1000)])


def bad_endings(captions: Captions) -> list[str]:
    """Frequent words that end captions less than a thirtieth as often as words usually do.

    >>> bad_endings([["a", "dog"], ["a", "hat", "on"], ["on", "a", "mat"]] * 3)
    ['a']
    """
    counts = Counter(chain.from_iterable(captions))
    ends = Counter(words[-1] for words in captions if words)
    share = ends.total() / max(1, counts.total())
    return sorted(
        word
        for word, count in counts.items()
        if count * share >= _ENDINGS_EXPECTED and ends[word] < _SHARE_OF_USUAL * count * share
    )


def usual_min_count(captions: Captions) -> int:
    """5, or less where that would make more than a twentieth of all words unknown."""
    counts = Counter(chain.from_iterable(captions)).values()
    lost = (sum(n for n in counts if n < least) for least in range(2, _USUAL_MIN_COUNT + 1))
    return 1 + sum(words <= _MOST_UNKNOWN * sum(counts) for words in lost)
