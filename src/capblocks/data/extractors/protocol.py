"""What extractors take and give."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from PIL import Image

from capblocks.data.readers import Triplet

TOP_TRIPLETS = 20


class Extracted(NamedTuple):
    """What is known of one image."""

    features: np.ndarray
    """``[N, D]``."""
    boxes: np.ndarray | None = None
    """``[N, 4]``: left, top, right, bottom. Our extractors give fractions of the photo's size."""
    labels: Sequence[str] | None = None
    triplets: Sequence[Triplet] | None = None
    vector: str | None = None
    """The photo's embedding as text, from which its triplets are ranked."""


class Extractor(Protocol):
    def read(self, photo: Image.Image, /) -> Any:
        """The work on one photo, which runs in other threads while the last batch is extracted."""

    def __call__(self, batch: list[Any], /) -> list[Extracted]: ...


class SceneGraphGenerator(Protocol):
    """Any function from RGB photos to each one's (subject, predicate, object), best first."""

    def __call__(self, photos: list[Image.Image], /) -> Sequence[Sequence[Sequence[Any]]]: ...
