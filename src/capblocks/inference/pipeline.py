"""From photos to captions, with everything loaded once."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from capblocks.data.examples import Example
from capblocks.data.extractors.pipeline import PhotoPipeline
from capblocks.data.extractors.protocol import TOP_TRIPLETS, SceneGraphGenerator
from capblocks.data.readers import open_photo, read_features, read_triplets
from capblocks.decoding.protocol import a_weight_of
from capblocks.errors import InputError
from capblocks.inference.batches import BatchDecoder, ScoredCaption
from capblocks.inference.decoding import Decoding
from capblocks.inference.loading import load_model, vocabulary_of
from capblocks.inference.sources import catalogue_of, check_source, check_width
from capblocks.models import CaptionModel
from capblocks.provenance import EXTERNAL

_HUB_OPTIONS = "token", "cache_dir", "local_files_only"


class CaptionPipeline:
    """A captioner with the extractors that it was trained with.

    Args:
        model: A model, its folder, a run's folder, or a name on the Hugging Face Hub.
        features: For a model trained on features from elsewhere, a file of those for the photos.
        triplets: The same for triplets, or the generator that made them.
        model_class: For a saved model of your own, its class or ``"package.module:Class"``.
        transform: For a model that takes pixels, a function from a PIL photo to one image's
            inputs. By default it is the model's own ``transform``, if it has no extractors.
        options: Those of :class:`Decoding`, in place of the model's own; and ``token``,
            ``cache_dir`` and ``local_files_only``, for the model and its backbone.

    Example:
        >>> pipeline = CaptionPipeline("run")  # doctest: +SKIP
        >>> pipeline("dog.jpg")  # doctest: +SKIP
        'A dog runs on the beach.'
    """

    def __init__(
        self,
        model: CaptionModel | str | Path,
        *,
        device: torch.device | str | None = None,
        model_class: Any = None,
        transform: Callable[[Any], Any] | None = None,
        revision: str | None = None,
        features: str | Path | None = None,
        triplets: str | Path | SceneGraphGenerator | None = None,
        progress: bool = False,
        **options: Any,
    ) -> None:
        hub = {name: options.pop(name) for name in _HUB_OPTIONS if name in options}
        self.decoding, self.progress = Decoding(**options), progress
        self.model = load_model(model, device, model_class, revision=revision, **hub)
        vocabulary_of(self.model)
        self._decoder = BatchDecoder()
        recorded = getattr(self.model, "preprocessing", None) or {}
        own = None if recorded or features else getattr(self.model, "transform", None)
        self.transform = transform or own
        if self.transform is not None:
            return
        if features:
            check_source("features", recorded.get("features"), EXTERNAL, features)
        sources = {"features": features or recorded.get("features") or EXTERNAL, "triplets": None}
        if getattr(self.model, "triplet_vocabulary", None) is not None:
            sources["triplets"] = triplets or recorded.get("triplets") or EXTERNAL
        for what, source in sources.items():
            if source == EXTERNAL:
                raise InputError(
                    f"this model was trained on {what} made outside capblocks; "
                    f"give the same kind for these photos with --{what}"
                    + ", or, if it takes pixels, a transform"
                    * (not recorded)
                )
        self._files = {what: Path(x) for what, x in sources.items() if isinstance(x, str | Path)}
        computed: list[Any] = [None if what in self._files else x for what, x in sources.items()]
        device = a_weight_of(self.model).device
        self._extractors = PhotoPipeline(*computed, device=device, hub=hub, progress=progress)  # type: ignore[misc]
        self._extractors.batch_size = min(self._extractors.batch_size, self.decoding.batch_size)

    def __call__(self, photos: Any, *, n_best: int | None = None, **decoding: Any) -> Any:
        """A photo's caption, or a list of them for a list of photos.

        Args:
            photos: As :func:`~capblocks.data.readers.open_photo` takes them: PIL images, paths,
                bytes or arrays. An array with four axes is a list.
            n_best: In place of each caption, give a list of this many :class:`ScoredCaption`, best
                first. The beam is widened to that number if it is narrower.
            decoding: Options of :class:`Decoding` for this call alone, such as ``prefix``.
        """
        is_one = _is_one_photo(photos)
        examples = self.examples([photos] if is_one else list(photos))
        options = replace(self.decoding, **decoding)
        found = dict(
            self._decoder.ranked(self.model, examples, options, 1 if n_best is None else n_best)
        )
        ranked: list[list[ScoredCaption]] = [found[place] for place in sorted(found)]
        results = [each[0].text for each in ranked] if n_best is None else ranked
        return results[0] if is_one else results

    def examples(self, photos: Sequence[Any]) -> Iterator[Example]:
        """Each photo's features and triplets, with its place in ``photos`` as its id."""
        if (transform := self.transform) is None:
            examples = self._examples(photos)
        else:
            examples = (Example(transform(open_photo(x)), id=n) for n, x in enumerate(photos))
        return iter(tqdm(examples, "photos", len(photos), leave=False, disable=not self.progress))

    def _examples(self, photos: Sequence[Any]) -> Iterator[Example]:
        graphs: dict[int, Any] = {}
        if self._files and not all(isinstance(photo, str | Path) for photo in photos):
            raise InputError("features and triplets from a file are found by name; give paths")
        catalogue = catalogue_of(photos if self._files else ())
        if file := self._files.get("triplets"):
            records = read_triplets(file, top=TOP_TRIPLETS, key=str)
            graphs = dict(catalogue.each_once(records, file, "triplets"))
        for row, found in enumerate(
            self._extractors(photos) if self._extractors.extractors else ()
        ):
            graphs.setdefault(row, found.triplets)
            if "features" not in self._files:
                yield Example(found.features, (), graphs.pop(row), row, found.boxes, found.labels)
        if file := self._files.get("features"):
            stored = read_features(file, catalogue, key=str)
            for row, regions in catalogue.each_once(stored, file, "features"):
                check_width(self.model, regions.features.shape[1], f"{file}, for {photos[row]}")
                yield Example(regions.features, (), graphs.get(row), row, regions.boxes)


def _is_one_photo(photos: Any) -> bool:
    if hasattr(photos, "ndim"):  # a column of paths has one axis
        return photos.ndim not in (1, 4)
    is_single = isinstance(photos, str | bytes | bytearray | Mapping) or hasattr(photos, "read")
    return is_single or not isinstance(photos, Iterable)
