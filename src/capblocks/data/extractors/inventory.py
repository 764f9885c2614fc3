"""The triplets that a photo may be given, and how the best of them are chosen."""

from base64 import b64decode, b64encode
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from capblocks.data.extractors.protocol import TOP_TRIPLETS
from capblocks.data.readers import Triplet
from capblocks.errors import InputError
from capblocks.text.relations import Phrase

# A score is the model's logit, less this share of the phrase's usual one, plus its weighted
# log-count. Some phrases suit every photo, and rare ones are more often a parser's mistakes.
_USUAL_SHARE, _COUNT_WEIGHT = 0.5, 2.0
_SAME_MEANING = 0.9  # a cosine between two phrases


def packed(vectors: np.ndarray) -> str:
    """As text, for JSON."""
    return b64encode(vectors.astype("<f2").tobytes()).decode()


def unpacked(text: str) -> np.ndarray:
    return np.frombuffer(b64decode(text), "<f2").astype(np.float32)


@dataclass(frozen=True)
class Inventory:
    """Its fields are JSON values, so that it is saved with a dataset and with its models."""

    phrases: list[list[str]]
    counts: list[int]  # of the images that each was seen with
    least: int  # the count that a phrase needs
    scale: float  # from a cosine to the model's logit
    vectors: str
    mean_photo: str

    @classmethod
    def of(cls, saved: Any) -> Self:
        try:
            inventory = cls(**saved)
            is_whole = len(inventory._texts) == len(inventory._rows) == len(inventory.counts)
        except (TypeError, ValueError) as error:
            raise InputError(f"the saved inventory of triplets is damaged: {error}") from error
        if not is_whole:
            raise InputError(
                "the saved inventory of triplets is damaged: its lists differ in length"
            )
        return inventory

    @cached_property
    def _texts(self) -> np.ndarray:
        return unpacked(self.vectors).reshape(-1, len(unpacked(self.mean_photo)))

    @cached_property
    def _rows(self) -> dict[tuple[str, ...], int]:
        return {tuple(phrase): row for row, phrase in enumerate(self.phrases)}

    def ranked(self, photo: str, own: Collection[Phrase] = ()) -> list[Triplet]:
        """The best for a photo's packed vector, as if it had never been seen with its ``own``."""
        counts = np.array(self.counts)
        counts[[self._rows[phrase] for phrase in own if phrase in self._rows]] -= 1
        cosines = self._texts @ (unpacked(photo) - _USUAL_SHARE * unpacked(self.mean_photo))
        scores = self.scale * cosines + _COUNT_WEIGHT * np.log(counts.clip(min=1))
        chosen: list[int] = []
        for row in np.argsort(-scores, kind="stable"):
            if len(chosen) == TOP_TRIPLETS:
                break
            is_new = (self._texts[chosen] @ self._texts[row] < _SAME_MEANING).all()
            if is_new and counts[row] >= self.least:
                chosen.append(row)
        return [Triplet._make([*self.phrases[row], float(scores[row])]) for row in chosen]
