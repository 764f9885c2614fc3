"""The extractors that a dataset, and then a model, remember and run on photos."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import torch
from PIL import Image

from capblocks.data.extractors.backbones import Detector, GridBackbone, SceneGraphRanker
from capblocks.data.extractors.hub import hub_settings
from capblocks.data.extractors.protocol import (
    TOP_TRIPLETS,
    Extracted,
    Extractor,
    SceneGraphGenerator,
)
from capblocks.data.extractors.shapes import ShapeFinder
from capblocks.data.readers import Triplet, open_photo
from capblocks.data.readers.photos import Photo, photo_name, shrunk
from capblocks.errors import InputError
from capblocks.hardware import photos_at_once, pick_device
from capblocks.provenance import Source

DEFAULT_BACKBONE = "facebook/dinov2-small"

_LONGEST_SIDE = 1333  # what detectors take at most; shrinking early keeps a batch small
_NOTHING = Extracted(np.empty((0, 0), np.float16))


def extractor_settings(name: str, precision: str, progress: bool) -> Source:
    """The settings for a Hub name, a local model folder, or the built-in ``shapes``."""
    return {"kind": "shapes"} if name == "shapes" else hub_settings(name, precision, progress)


def ranker_settings(name: str, precision: str, progress: bool) -> Source:
    return hub_settings(name, precision, progress) | {"kind": "scene-graphs"}


def finds_objects(settings: Source) -> bool:
    return settings["kind"] in ("detector", "shapes")


class PhotoPipeline:
    """Runs photos through a source of features and a source of triplets, either of them optional.

    Each source is an extractor's settings; triplets may also come from a function. ``hub`` holds
    options for downloading, such as ``token``.
    """

    def __init__(
        self,
        features: Source | None,
        triplets: Source | SceneGraphGenerator | None,
        device: torch.device | str | None = None,
        *,
        batch_size: int | None = None,
        hub: dict[str, Any] | None = None,
        progress: bool = True,
    ) -> None:
        self.device, self.progress, self.hub = pick_device(device), progress, hub or {}
        self.batch_size = batch_size or photos_at_once(self.device)
        self.gives_triplets = triplets is not None
        # Features come from the first of these, and triplets from the last.
        sources = [triplets] if _serves_both(features, triplets) else [features, triplets]
        self.extractors = [self._build(x) for x in sources if x is not None]

    def _build(self, source: Source | SceneGraphGenerator) -> Extractor:
        if callable(source):
            return _Generator(source)
        match source.get("kind"):
            case "grid":
                return GridBackbone(source, self.device, self.progress, self.hub)
            case "detector":
                return Detector(source, self.device, self.progress, self.hub)
            case "scene-graphs":
                return SceneGraphRanker(source, self.device, self.progress, self.hub)
            case "shapes":
                return ShapeFinder()
        raise InputError(f"unknown kind of extractor in {source}; upgrade capblocks")

    def __call__(self, photos: Sequence[Photo]) -> Iterator[Extracted]:
        size = self.batch_size
        # Beside a GPU all of the cores are free to decode and resize.
        threads = torch.get_num_threads() if self.device.type == "cpu" else None
        with ThreadPoolExecutor(threads) as pool:
            coming = pool.map(self._read, photos[:size])
            for start in range(0, len(photos), size):
                read = [*coming]
                coming = pool.map(self._read, photos[start + size : start + 2 * size])
                found = [one([row[n] for row in read]) for n, one in enumerate(self.extractors)]
                for number, (regions, graph) in enumerate(zip(found[0], found[-1], strict=True)):
                    if not np.isfinite(regions.features).all():
                        name = photo_name(photos[start + number])
                        raise InputError(f"{name}: the features aren't finite in float16")
                    triplets = graph.triplets if self.gives_triplets else None
                    yield regions._replace(triplets=triplets, vector=graph.vector)

    def _read(self, photo: Photo) -> list[Any]:
        opened = open_photo(photo)
        return [extractor.read(opened) for extractor in self.extractors]


def _serves_both(features: Source | None, triplets: Any) -> bool:
    if features and isinstance(triplets, dict) and triplets["kind"] == "scene-graphs":
        return features.items() <= (triplets | {"kind": "grid"}).items()
    return triplets == features


class _Generator:
    """A user's function, as an extractor."""

    def __init__(self, function: SceneGraphGenerator) -> None:
        self.function = function

    def read(self, photo: Image.Image) -> Image.Image:
        return shrunk(photo, _LONGEST_SIDE)

    def __call__(self, photos: list[Image.Image]) -> list[Extracted]:
        graphs = [_checked(graph) for graph in self.function(photos)]
        if len(graphs) != len(photos):
            raise InputError(f"the generator gave {len(graphs)} graphs for {len(photos)} photos")
        return [_NOTHING._replace(triplets=graph) for graph in graphs]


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
