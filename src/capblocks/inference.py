"""Captioning photos and datasets with a trained model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from capblocks.data.catalogue import Catalogue
from capblocks.data.examples import Example, Examples, caption_texts, collate_inputs, example_at
from capblocks.data.extractors.pipeline import EXTERNAL, PhotoPipeline
from capblocks.data.extractors.protocol import TOP_TRIPLETS, SceneGraphGenerator
from capblocks.data.photo_folder import expand_photos
from capblocks.data.prepared import PreparedDataset, Split
from capblocks.data.readers import CaptionedImage, read_features, read_triplets
from capblocks.decoding.beam import beam_search
from capblocks.decoding.constraints import Constraints
from capblocks.decoding.modes import evaluating
from capblocks.decoding.stepwise import greedy
from capblocks.errors import InputError
from capblocks.hardware import Precision, autocast, pick_device
from capblocks.metrics import BAD_ENDINGS, Scores, score
from capblocks.models import CaptionModel
from capblocks.ops.trees import map_tensors
from capblocks.text import Vocabulary


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """The keyword options of :func:`caption` and :func:`evaluate`.

    Captions are never empty, and never end in one of :data:`~capblocks.metrics.BAD_ENDINGS`.
    """

    beams: int = 3
    """1 is greedy decoding."""
    max_length: int = 20
    length_penalty: float = 0.0
    no_repeat_ngram: int = 0
    batch_size: int = 64
    precision: Precision = "auto"

    def __post_init__(self) -> None:
        if min(self.beams, self.max_length, self.batch_size) < 1 or self.no_repeat_ngram < 0:
            raise InputError(
                "beams, max_length and batch_size must be at least 1 and no_repeat_ngram at least "
                f"0, got {self.beams}, {self.max_length}, {self.batch_size}, {self.no_repeat_ngram}"
            )

    def constraints(self, vocabulary: Vocabulary) -> dict[str, Any]:
        """As the keyword options of the decoding functions."""
        rules = Constraints(
            max_length=self.max_length,
            min_length=1,
            no_repeat_ngram=self.no_repeat_ngram,
            bad_endings=vocabulary.ids(BAD_ENDINGS),
        )
        return vars(rules)


def caption(
    model: CaptionModel | str | Path,
    photos: str | Path | Iterable[str | Path],
    *,
    features: str | Path | None = None,
    triplets: str | Path | SceneGraphGenerator | None = None,
    device: torch.device | str | None = None,
    progress: bool = True,
    **decoding: Any,
) -> dict[Path, str]:
    """Caption photos, and folders of them, through the extractors that the model was trained with.

    A model trained on features or triplets from elsewhere needs those for the new photos too, as
    ``features`` and ``triplets``. The other options are those of :class:`Decoding`.
    """
    options = Decoding(**decoding)
    paths = expand_photos([photos] if isinstance(photos, str | Path) else photos)
    model = _loaded(model, device)
    examples = _photo_examples(model, paths, features, triplets, progress)
    bar = tqdm(examples, "photos", len(paths), leave=False, disable=not progress)
    captions = dict(generate(model, bar, options))
    return {path: captions[str(path)] for path in paths}


def evaluate(
    model: CaptionModel | str | Path,
    data: str | Path | PreparedDataset | Examples,
    split: str = "val",
    *,
    device: torch.device | str | None = None,
    progress: bool = True,
    **decoding: Any,
) -> tuple[dict[Any, str], Scores]:
    """Caption a split of a prepared dataset, or your own ``Dataset``, and score the captions.

    Returns the captions by image id, and their scores. The options are those of :class:`Decoding`.
    """
    options, model = Decoding(**decoding), _loaded(model, device)
    data = PreparedDataset(data) if isinstance(data, str | Path) else data
    examples: Any = data[split] if isinstance(data, PreparedDataset) else data
    if isinstance(examples, Split):
        _check_same_extractors(model, examples.dataset)
    references: dict[Any, list[str]] = {}

    def with_references_noted() -> Iterator[Example]:
        for index in tqdm(range(len(examples)), "captions", leave=False, disable=not progress):
            example = example_at(examples, index)
            if example.id in references:
                raise InputError(f"two images have the id {example.id!r}")
            references[example.id] = caption_texts(example, _vocabulary(model))
            yield example

    captions = dict(generate(model, with_references_noted(), options))
    return captions, score(references, captions)


def generate(
    model: Any, examples: Iterable[Example], options: Decoding
) -> Iterator[tuple[Any, str]]:
    """Each example's id and caption, decoded in batches and in eval mode."""
    vocabulary, device = _vocabulary(model), model.head.weight.device
    rules, remaining = options.constraints(vocabulary), iter(examples)
    feature_dim = _feature_dim(model)
    while batch := list(islice(remaining, options.batch_size)):
        inputs = collate_inputs(batch, feature_dim, getattr(model, "triplet_vocabulary", None))
        inputs = inputs._replace(features=inputs.features.to(model.head.weight.dtype))
        inputs = map_tensors(lambda tensor: tensor.to(device), inputs)
        with evaluating(model), autocast(device, options.precision):
            if options.beams == 1:
                decoded = greedy(model, inputs, **rules)
            else:
                penalty = options.length_penalty
                decoded = beam_search(model, inputs, options.beams, length_penalty=penalty, **rules)
        for example, tokens in zip(batch, decoded.tokens[:, 0].tolist(), strict=True):
            yield example.id, vocabulary.decode(tokens)


def _loaded(model: CaptionModel | str | Path, device: torch.device | str | None) -> CaptionModel:
    if not isinstance(model, str | Path):
        return model if device is None else model.to(pick_device(device))
    in_run = Path(model) / "model"
    return CaptionModel.from_pretrained(
        in_run if in_run.is_dir() else model, device=pick_device(device)
    )


def _vocabulary(model: Any) -> Vocabulary:
    if (vocabulary := getattr(model, "vocabulary", None)) is None:
        raise InputError("the model has no vocabulary; set model.vocabulary")
    return vocabulary


def _feature_dim(model: Any) -> int | None:
    return model.config.get("feature_dim") if isinstance(model, CaptionModel) else None


def _check_width(model: CaptionModel, width: int, source: str | Path) -> None:
    if (wanted := _feature_dim(model)) not in (None, width):
        raise InputError(f"{source}: the features are {width} wide, and the model takes {wanted}")


def _check_same_extractors(model: CaptionModel, dataset: PreparedDataset) -> None:
    for what, trained_on in (getattr(model, "preprocessing", None) or {}).items():
        given = dataset.preprocessing[what]
        if trained_on and given and EXTERNAL not in (trained_on, given) and trained_on != given:
            raise InputError(
                f"the model was trained on {what} from {trained_on}, "
                f"but {dataset.folder} has them from {given}"
            )
    _check_width(model, dataset.feature_dim, dataset.folder)


def _photo_examples(
    model: CaptionModel,
    paths: Sequence[Path],
    features: str | Path | None,
    triplets: str | Path | SceneGraphGenerator | None,
    progress: bool,
) -> Iterator[Example]:
    """An example for each photo, with its path as its id."""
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
                yield Example(found.features, triplets=graphs.pop(row), id=names[row])
    if features:
        stored = read_features(features, catalogue)
        for row, regions in catalogue.each_once(stored, Path(features), "features"):
            _check_width(model, regions.features.shape[1], f"{features}, for {names[row]}")
            yield Example(regions.features, triplets=graphs.get(row), id=names[row])
