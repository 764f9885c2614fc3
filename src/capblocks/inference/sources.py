"""The examples to caption: photos through a model's extractors, or a dataset."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from capblocks.data.catalogue import Catalogue
from capblocks.data.examples import Example, Examples, caption_texts, example_at
from capblocks.data.extractors.pipeline import EXTERNAL, PhotoPipeline
from capblocks.data.extractors.protocol import TOP_TRIPLETS, SceneGraphGenerator
from capblocks.data.photo_folder import expand_photos
from capblocks.data.prepared import PreparedDataset, Split
from capblocks.data.readers import CaptionedImage, read_features, read_triplets
from capblocks.errors import InputError
from capblocks.inference.loading import feature_dim_of, vocabulary_of
from capblocks.models import CaptionModel


def photo_paths(photos: str | Path | Iterable[str | Path]) -> list[Path]:
    return expand_photos([photos] if isinstance(photos, str | Path) else photos)


def photo_examples(
    model: CaptionModel,
    paths: Sequence[Path],
    features: str | Path | None,
    triplets: str | Path | SceneGraphGenerator | None,
    progress: bool,
) -> Iterable[Example]:
    """An example for each photo, with its path as its id, in the order that they are found."""
    examples = _extracted(model, paths, features, triplets, progress)
    return tqdm(examples, "photos", len(paths), leave=False, disable=not progress)


def open_split(
    model: CaptionModel, data: str | Path | PreparedDataset | Examples, split: str
) -> Examples:
    data = PreparedDataset(data) if isinstance(data, str | Path) else data
    examples = data[split] if isinstance(data, PreparedDataset) else data
    if isinstance(examples, Split):
        check_same_extractors(model, examples.dataset)
    return examples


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
        given = dataset.preprocessing[what]
        if trained_on and given and EXTERNAL not in (trained_on, given) and trained_on != given:
            raise InputError(
                f"the model was trained on {what} from {trained_on}, "
                f"but {dataset.folder} has them from {given}"
            )
    check_width(model, dataset.feature_dim, dataset.folder)


def _extracted(
    model: CaptionModel,
    paths: Sequence[Path],
    features: str | Path | None,
    triplets: str | Path | SceneGraphGenerator | None,
    progress: bool,
) -> Iterator[Example]:
    recorded = model.preprocessing or {}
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
    names = [str(path) for path in paths]
    catalogue = Catalogue([CaptionedImage(name, name, (), None) for name in names], "name")
    graphs: dict[int, Any] = {}
    if isinstance(triplet_source, str | Path):
        records = read_triplets(triplet_source, top=TOP_TRIPLETS)
        graphs = dict(catalogue.each_once(records, Path(triplet_source), "triplets"))
        triplet_source = None
    if region_source or triplet_source:
        device = model.head.weight.device
        pipeline = PhotoPipeline(region_source, triplet_source, device, progress=progress)
        for row, found in enumerate(pipeline(paths)):
            graphs.setdefault(row, found.triplets)
            if region_source:
                graph = graphs.pop(row)
                yield Example(found.features, (), graph, names[row], found.boxes, found.labels)
    if features:
        stored = read_features(features, catalogue)
        for row, regions in catalogue.each_once(stored, Path(features), "features"):
            check_width(model, regions.features.shape[1], f"{features}, for {names[row]}")
            yield Example(regions.features, (), graphs.get(row), names[row], regions.boxes)
