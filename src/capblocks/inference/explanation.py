"""One caption, with all that it takes to show where it came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image

from capblocks.data.readers.photos import Photo
from capblocks.errors import InputError


@dataclass(frozen=True, kw_only=True, eq=False)
class Explanation:
    """A caption and its attention, for :mod:`capblocks.viz`. Tensors become arrays.

    Example:
        >>> weights = torch.tensor([[0.5, 0.5], [0.9, 0.1]])
        >>> Explanation(words=["a", "dog"], attention={"regions": weights}).caption
        'a dog'
    """

    words: Sequence[str]
    text: str | None = None
    """The caption as it is shown, if that isn't the words with a space between each two."""
    attention: Mapping[str, Any] = field(default_factory=dict)
    """``[words, ...]`` without padding, named as in :class:`~capblocks.AttentiveCaptioner`."""
    photo: Image.Image | Photo | str | None = None
    boxes: Any = None
    """``[N, 4]``: left, top, right, bottom, as fractions of the photo or in its pixels."""
    labels: Sequence[str] | None = None
    """Of the regions."""
    triplets: Sequence[Sequence[Any]] | None = None
    references: Sequence[str] = ()
    id: int | str | None = None

    def __post_init__(self) -> None:
        for name in "words", "references":
            if isinstance(getattr(self, name), str):
                raise InputError(f"{name} must be a list, got the string {getattr(self, name)!r}")
        attention = {name: _array(weights) for name, weights in self.attention.items()}
        object.__setattr__(self, "attention", attention)
        object.__setattr__(self, "boxes", None if self.boxes is None else _array(self.boxes))
        sizes = {"words": len(self.words), "2": 2, "4": 4}
        for name, value, axes in (
            ("boxes", self.boxes, ["regions", "4"]),
            ("labels", self.labels, ["regions"]),
            (
                "triplets",
                None if self.triplets is None else range(len(self.triplets)),
                ["triplets"],
            ),
            ("attention['regions']", attention.get("regions"), ["words", "regions"]),
            ("attention['pairs']", attention.get("pairs"), ["words", "regions", "regions"]),
            ("attention['triplets']", attention.get("triplets"), ["words", "triplets"]),
            ("attention['balance']", attention.get("balance"), ["words", "2"]),
        ):
            if value is not None:
                self._check(name, np.asarray(value), axes, sizes)

    @property
    def caption(self) -> str:
        # The text of other words, left over from `dataclasses.replace`, doesn't count.
        is_theirs = self.text and "".join(self.text.split()) == "".join("".join(self.words).split())
        return str(self.text) if is_theirs else " ".join(self.words)

    def _check(self, name: str, array: np.ndarray, axes: list[str], sizes: dict[str, int]) -> None:
        """The first array that has an axis sets its size for the rest."""
        where = name if self.id is None else f"image {self.id}: {name}"
        wanted = ", ".join(str(sizes.get(axis, axis)) for axis in axes)
        fits = all(sizes.setdefault(a, n) == n for a, n in zip(axes, array.shape, strict=False))
        if array.ndim != len(axes) or not fits:
            raise InputError(f"{where} must have shape [{wanted}], got {list(array.shape)}")
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise InputError(f"{where} holds NaN or infinity")


def _array(values: Any) -> np.ndarray:
    values = values.detach().cpu().float().numpy() if isinstance(values, torch.Tensor) else values
    return np.array(values, np.float32)  # a copy, which doesn't keep its whole batch alive
