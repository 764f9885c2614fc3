"""ROUGE-L (Lin, 2004), as the COCO evaluation computes it."""

from collections.abc import Sequence

_BETA = 1.2


def rouge_l(candidate: Sequence[int], references: Sequence[Sequence[int]]) -> float:
    """The F-score of the best precision and the best recall, each over all the references.

    >>> rouge_l([1, 2, 3], [[1, 2, 3, 4], [1, 3]])
    1.0
    """
    if not candidate:
        # The evaluation reads an empty caption as one empty word, which another one matches.
        return float(not all(references))
    common = _common_subsequence_lengths(candidate, references)
    if not any(common):
        return 0.0
    precision = max(common) / len(candidate)
    recall = max(n / len(words) for n, words in zip(common, references, strict=True) if n)
    return (1 + _BETA**2) * precision * recall / (recall + _BETA**2 * precision)


def _common_subsequence_lengths(words: Sequence[int], others: Sequence[Sequence[int]]) -> list[int]:
    """The length of the longest subsequence that each of `others` shares with `words`.

    A row of the usual table rises by 0 or 1 at each word, so it fits the bits of one integer,
    with a 0 wherever it rises. An addition then advances the whole row.
    """
    positions: dict[int, int] = {}
    for position, word in enumerate(words):
        positions[word] = positions.get(word, 0) | 1 << position
    level = (1 << len(words)) - 1
    lengths = []
    for other in others:
        row = level
        for word in other:
            if word in positions:
                matched = row & positions[word]
                row = (row + matched) | (row - matched)
        lengths.append((~row & level).bit_count())
    return lengths
