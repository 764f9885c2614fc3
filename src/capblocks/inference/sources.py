"""The examples to caption: photos through a model's extractors, or a dataset."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from torch.utils.data import Subset
from tqdm.auto import tqdm

from capblocks.data.catalogue import Catalogue
from capblocks.data.examples import Example, Examples, caption_texts, example_at
from capblocks.data.extractors.pipeline import PhotoPipeline
from capblocks.data.extractors.protocol import TOP_TRIPLETS, SceneGraphGenerator
from capblocks.data.photo_folder import expand_photos
from capblocks.data.prepared import PreparedDataset, Split
from capblocks.data.readers import CaptionedImage, read_features, read_triplets
from capblocks.errors import InputError
from capblocks.inference.loading import feature_dim_of, vocabulary_of
from capblocks.models import CaptionModel
from capblocks.provenance import EXTERNAL, described, same_source


def photo_paths(photos: str | Path | Iterable[str | Path], progress: bool) -> list[Path]:
    return list(expand_photos([photos] if isinstance(photos, str | Path) else photos, progress))


def photo_examples(
    model: CaptionModel,
    paths: Sequence[Path],
    features: str | Path | None,
    triplets: str | Path | SceneGraphGenerator | None,
    batch_size: int,
    progress: bool,
) -> Iterable[Example]:
    """An example for each photo, with its path as its id, in the order that they are found."""
    examples = _extracted(model, paths, features, triplets, batch_size, progress)
    return tqdm(examples, "photos", len(paths), leave=False, disable=not progress)


def open_split(
    model: CaptionModel, data: str | Path | PreparedDataset | Examples, split: str
) -> Examples:
    data = PreparedDataset(data) if isinstance(data, str | Path) else data
    examples = data[split] if isinstance(data, PreparedDataset) else data
    if (prepared := prepared_behind(examples)) is not None:
        check_same_extractors(model, prepared)
    return examples


def prepared_behind(examples: Examples) -> PreparedDataset | None:
    if isinstance(examples, Subset):
        return prepared_behind(examples.dataset)  # type: ignore[arg-type]
    return examples.dataset if isinstance(examples, Split) else None


def captioned_examples(
    model: CaptionModel, examples: Examples, progress: bool
) -> Iterator[Example]:
    """A dataset's examples, each with an id of its own and its captions as texts."""
    seen = set()
    for index in tqdm(range(len(examples)), "captions", leave=False, disable=not progress):
        example = example_at(examples, index)
        if example.id in seen:
            raise InputError(f"two images have the id {example.id!r}")
        seen.add(example.id)
        yield example._replace(captions=caption_texts(example, vocabulary_of(model)))


def check_width(model: CaptionModel, width: int, source: str | Path) -> None:
    if (wanted := feature_dim_of(model)) not in (None, width):
        raise InputError(f"{source}: the features are {width} wide, and the model takes {wanted}")


def check_same_extractors(model: CaptionModel, dataset: PreparedDataset) -> None:
    for what, trained_on in (getattr(model, "preprocessing", None) or {}).items():
        _check_source(what, trained_on, dataset.preprocessing[what], dataset.folder)
    check_width(model, dataset.feature_dim, dataset.folder)


def _check_source(what: str, trained_on: Any, given: Any, where: str | Path) -> None:
    # Triplets are words, which a model can read whoever wrote them.
    if not (trained_on and given) or (what == "triplets" and EXTERNAL in (trained_on, given)):
        return
    if not same_source(trained_on, given):
        raise InputError(
            f"the model was trained on {what} from {described(trained_on)}, "
            f"but {where} has them from {described(given)}"
        )


def catalogue_of(paths: Sequence[Path]) -> Catalogue:
    """By their whole paths, so that a name with more folders than were typed still finds them."""
    names = [os.path.abspath(path) for path in paths]  # noqa: PTH100 (links keep their names)
    return Catalogue([CaptionedImage(name, name, (), None) for name in names], "name")


def _extracted(
    model: CaptionModel,
    paths: Sequence[Path],
    features: str | Path | None,
    triplets: str | Path | SceneGraphGenerator | None,
    batch_size: int,
    progress: bool,
) -> Iterator[Example]:
    recorded = model.preprocessing or {}
    if features:
        _check_source("features", recorded.get("features"), EXTERNAL, features)
    region_source = None if features else recorded.get("features") or EXTERNAL
    triplet_source: Any = triplets or recorded.get("triplets") or EXTERNAL
    if model.triplet_vocabulary is None:
        triplet_source = None
    for what, source in ("features", region_source), ("triplets", triplet_source):
        if source == EXTERNAL:
            raise InputError(
                f"this model was trained on {what} made outside capblocks; "
                f"give the same kind for these photos with --{what}"
            )
    names, catalogue = [str(path) for path in paths], catalogue_of(paths)
    graphs: dict[int, Any] = {}
    if isinstance(triplet_source, str | Path):
        records = read_triplets(triplet_source, top=TOP_TRIPLETS, key=str)
        graphs = dict(catalogue.each_once(records, Path(triplet_source), "triplets"))
        triplet_source = None
    if region_source or triplet_source:
        device = model.head.weight.device
        pipeline = PhotoPipeline(region_source, triplet_source, device, progress=progress)
        pipeline.batch_size = min(pipeline.batch_size, batch_size)
        for row, found in enumerate(pipeline(paths)):
            graphs.setdefault(row, found.triplets)
            if region_source:
                graph = graphs.pop(row)
                yield Example(found.features, (), graph, names[row], found.boxes, found.labels)
    if features:
        stored = read_features(features, catalogue, key=str)
        for row, regions in catalogue.each_once(stored, Path(features), "features"):
            check_width(model, regions.features.shape[1], f"{features}, for {names[row]}")
            yield Example(regions.features, (), graphs.get(row), names[row], regions.boxes)
