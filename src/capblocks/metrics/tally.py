"""A metric as statistics that add up over images, so that any sample of them can be scored."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]


class Tally(NamedTuple):
    """Each image's statistics ``[images, K]``, and a formula for their sum: ``[..., K] -> [...]``.

    >>> tally = Tally.mean_of([1.0, 2.0, 6.0])
    >>> tally.overall(), tally.per_image().tolist()
    (3.0, [1.0, 2.0, 6.0])
    """

    statistics: Floats
    formula: Callable[[Floats], Floats]

    @classmethod
    def mean_of(cls, values: ArrayLike) -> Self:
        """The tally of a metric that is the mean of its per-image values."""
        column = np.asarray(values, np.float64)
        return cls(np.column_stack([column, np.ones_like(column)]), _ratio)

    def overall(self) -> float:
        """The score of all the images together."""
        return float(self.formula(self.statistics.sum(0)))

    def per_image(self) -> Floats:
        """The score of each image alone."""
        return self.formula(self.statistics)

    def weighted(self, weights: Floats) -> Floats:
        """Scores of samples that hold each image so many times: ``[S, images] -> [S]``."""
        return self.formula(weights @ self.statistics)


def _ratio(totals: Floats) -> Floats:
    return totals[..., 0] / totals[..., 1]
