"""The extractors that a dataset, and then a model, remember and run on photos."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from capblocks.data.extractors.hub import Detector, GridBackbone, hub_settings
from capblocks.data.extractors.protocol import (
    TOP_TRIPLETS,
    Extracted,
    Extractor,
    SceneGraphGenerator,
)
from capblocks.data.extractors.shapes import ShapeFinder
from capblocks.data.readers import Triplet, open_photo
from capblocks.errors import InputError
from capblocks.hardware import pick_device

DEFAULT_BACKBONE = "facebook/dinov2-small"
EXTERNAL = {"kind": "external"}  # made by something that capblocks can't run again

_LONGEST_SIDE = 1333  # what detectors take at most; shrinking early keeps a batch small
_PHOTOS_AT_ONCE = {"cpu": 8}
_PHOTOS_AT_ONCE_ON_A_GPU = 64


def extractor_settings(name: str) -> dict[str, Any]:
    """The settings for a Hub name, a local model folder, or the built-in ``shapes``."""
    return {"kind": "shapes"} if name == "shapes" else hub_settings(name)


def finds_objects(settings: dict[str, Any]) -> bool:
    return settings["kind"] in ("detector", "shapes")


class PhotoPipeline:
    """Runs photos through a source of features and a source of triplets, either of them optional.

    Each source is an extractor's settings; triplets may also come from a function.
    """

    def __init__(
        self,
        features: dict[str, Any] | None,
        triplets: dict[str, Any] | SceneGraphGenerator | None,
        device: torch.device | str | None = None,
        *,
        progress: bool = True,
    ) -> None:
        self.device, self.progress = pick_device(device), progress
        self.regions = None if features is None else self._build(features)
        self.generator = triplets if callable(triplets) else None
        self.detector = None
        if isinstance(triplets, dict):
            self.detector = self.regions if triplets == features else self._build(triplets)

    def _build(self, settings: dict[str, Any]) -> Extractor:
        match settings.get("kind"):
            case "grid":
                return GridBackbone(settings, self.device, self.progress)
            case "detector":
                return Detector(settings, self.device, self.progress)
            case "shapes":
                return ShapeFinder(settings)
        raise InputError(f"unknown kind of extractor in {settings}; upgrade capblocks")

    def __call__(self, paths: Sequence[Path]) -> Iterator[Extracted]:
        size = _PHOTOS_AT_ONCE.get(self.device.type, _PHOTOS_AT_ONCE_ON_A_GPU)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for start in range(0, len(paths), size):
                batch = paths[start : start + size]
                for path, found in zip(
                    batch, self._extract([*pool.map(_load, batch)]), strict=True
                ):
                    if not np.isfinite(found.features).all():
                        raise InputError(
                            f"{path}: the backbone's features aren't finite in float16"
                        )
                    yield found

    def _extract(self, photos: list[Image.Image]) -> list[Extracted]:
        nothing = Extracted(np.empty((0, 0), np.float16))
        regions = self.regions(photos) if self.regions else [nothing] * len(photos)
        graphs: Sequence[Any] = [None] * len(photos)
        if self.generator is not None:
            graphs = [_checked(graph) for graph in self.generator(photos)]
            if len(graphs) != len(photos):
                raise InputError(
                    f"the generator gave {len(graphs)} graphs for {len(photos)} photos"
                )
        elif self.detector is not None:
            detected = regions if self.detector is self.regions else self.detector(photos)
            graphs = [found.triplets for found in detected]
        return [
            found._replace(triplets=graph) for found, graph in zip(regions, graphs, strict=True)
        ]


def _load(path: Path) -> Image.Image:
    photo = open_photo(path)
    photo.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return photo


def _checked(graph: Sequence[Sequence[Any]]) -> list[Triplet]:
    if not isinstance(graph, Iterable):
        raise InputError(f"the generator must give a list of triplets for a photo, got {graph!r}")
    return [_triplet(entry) for entry in islice(graph, TOP_TRIPLETS)]


def _triplet(entry: Sequence[Any]) -> Triplet:
    match entry:
        case [str(subject), str(predicate), str(other), *rest]:
            with suppress(TypeError, ValueError):
                score = float(rest[0]) if rest else 1.0
                return Triplet(subject.lower(), predicate.lower(), other.lower(), score)
    raise InputError(
        f"the generator must give (subject, predicate, object) and perhaps a score, got {entry!r}"
    )
