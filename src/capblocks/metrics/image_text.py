"""Scoring captions against their photos with a pretrained model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from capblocks.hardware import Precision
from capblocks.metrics.texts import checked_candidates, distinct_references, listed
from capblocks.settings import Count, check_value

DEFAULT_JUDGE = "google/siglip-base-patch16-224"

_PHOTO_WEIGHT = 2.5  # CLIPScore's, since a photo's cosines are smaller than a text's


class ImageTextScore:
    """The cosine of a caption and its photo in a model such as CLIP or SigLIP.

    It isn't clamped at zero as CLIPScore is: SigLIP's cosines for poor captions are negative, and
    their order matters. Photos and captions are embedded once, and remembered between calls. A
    caption is cut at the model's limit, which is 64 tokens for SigLIP and 77 for CLIP.

    Args:
        name: A Hugging Face name or folder. It needs the ``backbones`` extra.
        prefix: Goes before each caption. CLIPScore's is ``"A photo depicts "``.
        device: By default, the GPU if there is one.
        precision: ``"auto"`` is the 16-bit type that the hardware has, which is faster and less
            exact.
        batch_size: The photos that the model takes at once.
        hub: Options for downloading, such as ``revision`` and ``token``.

    Shapes:
        candidates, N strings; photos, N paths, PIL images or whatever else
        :func:`~capblocks.data.readers.open_photo` takes -> ``[N]`` on the CPU
    """

    compares_with = "photos"

    def __init__(
        self,
        name: str | Path = DEFAULT_JUDGE,
        *,
        prefix: str = "",
        device: torch.device | str | None = None,
        precision: Precision = "float32",
        batch_size: int | None = None,
        **hub: Any,
    ) -> None:
        # Here, so that the other metrics don't wait for Pillow.
        from capblocks.data.extractors.image_text import ImageTextModel

        self.name, self.prefix = str(name), prefix
        batch_size = check_value("batch_size", Count | None, batch_size)
        self.model = ImageTextModel(self.name, device, precision, batch_size, hub)

    def _embedded(self, captions: Sequence[str]) -> Tensor:
        return self.model.texts([self.prefix + caption for caption in captions])

    def __call__(self, candidates: Sequence[str], photos: Sequence[Any]) -> Tensor:
        candidates = checked_candidates(candidates)
        photos = listed("photos", photos, len(candidates))
        if not candidates:
            return torch.zeros(0)
        return (self.model.photos(photos) * self._embedded(candidates)).sum(-1)

    def with_references(
        self, candidates: Sequence[str], photos: Sequence[Any], references: Sequence[Sequence[str]]
    ) -> Tensor:
        """The mean of 2.5 times that cosine and the cosine with the closest reference.

        These are RefCLIPScore's two terms. Its harmonic mean would need both clamped at zero.
        """
        candidates = checked_candidates(candidates)
        distinct, images = distinct_references(references, len(candidates))
        of_photos = self(candidates, photos)
        if not candidates:
            return of_photos
        vectors = self._embedded([*candidates, *(text for each in distinct for text in each)])
        ours, *theirs = vectors.split([len(candidates), *map(len, distinct)])
        closest = [(x * theirs[n]).sum(-1).max() for x, n in zip(ours, images, strict=True)]
        return (_PHOTO_WEIGHT * of_photos + torch.stack(closest)) / 2
