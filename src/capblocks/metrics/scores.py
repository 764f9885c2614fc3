"""Scores with their uncertainty, and the paired test between two sets of them."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from capblocks.errors import InputError
from capblocks.metrics.diagnostics import Diagnostics
from capblocks.metrics.tally import Floats, Tally

RESAMPLES = 1000
CONFIDENCE = 0.95

_WEIGHTS_AT_ONCE = 2**20


class Interval(NamedTuple):
    """A percentile bootstrap interval."""

    low: float
    high: float


class Difference(NamedTuple):
    """By how much one system beats another on one metric."""

    difference: float
    interval: Interval
    p_value: float  #: two-sided


class Scores(dict[str, float]):
    """What `score` returns: a dictionary from each metric's name to its unscaled corpus score.

    Attributes:
        images: The keys of the images that were scored, in the order of the results.
        signature: How the scores were computed. Scores compare only if their signatures agree.
        diagnostics: The generated captions' length, variety and bad endings.
    """

    images: tuple[Hashable, ...]
    signature: str
    diagnostics: Diagnostics
    _tallies: dict[str, Tally]

    # The constructor stays a dictionary's, because trainers rebuild their metrics with it.
    @classmethod
    def of(
        cls,
        tallies: Mapping[str, Tally],
        *,
        images: Sequence[Hashable],
        signature: str,
        diagnostics: Diagnostics,
    ) -> Self:
        scores = cls({metric: tally.overall() for metric, tally in tallies.items()})
        scores._tallies, scores.images = dict(tallies), tuple(images)
        scores.signature, scores.diagnostics = signature, diagnostics
        return scores

    def __repr__(self) -> str:
        return f"Scores({', '.join(f'{metric}={value:.4f}' for metric, value in self.items())})"

    @cached_property
    def per_image(self) -> dict[Hashable, dict[str, float]]:
        """Each image's own scores, as ``per_image[image][metric]``."""
        table = np.column_stack([tally.per_image() for tally in self._tallies.values()]).tolist()
        rows = (dict(zip(self._tallies, row, strict=True)) for row in table)
        return dict(zip(self.images, rows, strict=True))

    def intervals(
        self, *, confidence: float = CONFIDENCE, resamples: int = RESAMPLES, seed: int = 0
    ) -> dict[str, Interval]:
        """Each metric's bootstrap interval over images, with CIDEr-D's frequencies held fixed."""
        resampled = self._resampled(resamples, seed)
        return {metric: _interval(values, confidence) for metric, values in resampled.items()}

    def _resampled(self, resamples: int, seed: int) -> dict[str, Floats]:
        """Scores of samples of the images. A seed picks the same images in whatever order."""
        if resamples < 1:
            raise ValueError(f"resamples must be at least 1, got {resamples}")
        count = len(self.images)
        ranks = np.argsort(sorted(range(count), key=lambda i: str(self.images[i])))
        scores: dict[str, list[Floats]] = {metric: [] for metric in self._tallies}
        generator = np.random.default_rng(seed)
        at_once = max(1, _WEIGHTS_AT_ONCE // count)
        for done in range(0, resamples, at_once):
            draws = generator.integers(count, size=(min(at_once, resamples - done), count))
            weights = np.array([np.bincount(draw, minlength=count)[ranks] for draw in draws], float)
            for metric, tally in self._tallies.items():
                scores[metric].append(tally.weighted(weights))
        return {metric: np.concatenate(pieces) for metric, pieces in scores.items()}


def compare(
    a: Scores,
    b: Scores,
    *,
    confidence: float = CONFIDENCE,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> dict[str, Difference]:
    """A paired bootstrap test of ``a − b``, for each metric that both have.

    Each sample of the images scores both systems. The p-value is twice the share of samples on
    the rarer side of zero, and so is never below ``2 / (resamples + 1)``.

    >>> from capblocks.metrics import score
    >>> references = {i: [f"a photo of room {i}"] for i in range(20)}
    >>> exact = score(references, {i: f"a photo of room {i}" for i in references})
    >>> vague = score(references, dict.fromkeys(references, "a photo of a room"))
    >>> bleu = compare(exact, vague)["BLEU-1"]
    >>> round(bleu.difference, 3), round(bleu.p_value, 3)
    (0.2, 0.002)
    """
    if unpaired := set(a.images) ^ set(b.images):
        raise InputError(
            f"a paired test needs results for the same images, but {len(unpaired)} are on one "
            f"side only, such as image {min(unpaired, key=str)!r}"
        )
    if a.signature != b.signature:
        raise InputError(f"these scores were computed differently: {a.signature}, {b.signature}")
    ours, theirs = a._resampled(resamples, seed), b._resampled(resamples, seed)
    gaps = {metric: ours[metric] - theirs[metric] for metric in ours if metric in theirs}
    return {
        metric: Difference(a[metric] - b[metric], _interval(gap, confidence), _p_value(gap))
        for metric, gap in gaps.items()
    }


def _interval(values: Floats, confidence: float) -> Interval:
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, got {confidence}")
    return Interval(*np.quantile(values, [(1 - confidence) / 2, (1 + confidence) / 2]).tolist())


def _p_value(gaps: Floats) -> float:
    gaps = gaps.round(12)  # sums taken in another order still tie
    rarer = min(int((gaps <= 0).sum()), int((gaps >= 0).sum()))
    return min(1.0, 2 * (rarer + 1) / (len(gaps) + 1))
