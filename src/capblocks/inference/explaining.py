"""Captions with their attention, one image at a time, since a dataset's would fill memory."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from capblocks.data.catalogue import Catalogue, name_of
from capblocks.data.examples import Example, Examples, example_at
from capblocks.data.extractors.protocol import SceneGraphGenerator
from capblocks.data.photo_folder import locate_photos
from capblocks.data.prepared import PreparedDataset, Split
from capblocks.data.readers import CaptionedImage, read_captions
from capblocks.data.readers.captions.arrow import is_dataset, photos_in
from capblocks.data.readers.photos import Photo
from capblocks.errors import InputError
from capblocks.inference.decoding import Decoding, decode_batches
from capblocks.inference.explanation import Explanation
from capblocks.inference.loading import load_model, vocabulary_of
from capblocks.inference.sources import (
    captioned_examples,
    catalogue_of,
    open_split,
    photo_examples,
    photo_paths,
)
from capblocks.models import CaptionModel
from capblocks.tokens import EOS


def explain(
    model: CaptionModel | str | Path,
    photos: str | Path | Iterable[str | Path],
    *,
    references: str | Path | None = None,
    columns: Mapping[str, str] | None = None,
    features: str | Path | None = None,
    triplets: str | Path | SceneGraphGenerator | None = None,
    device: torch.device | str | None = None,
    progress: bool = True,
    **decoding: Any,
) -> Iterator[Explanation]:
    """As :func:`caption`, but gives an :class:`Explanation` of each photo, whose id is its path.

    ``references`` is a caption file, which needn't list every photo, and ``columns`` is as in
    :func:`~capblocks.data.prepare`. With ``features``, photos come in the order of that file.
    """
    options, paths = Decoding(**decoding), photo_paths(photos, progress)
    model = load_model(model, device)
    known = {} if references is None else _references(paths, Path(references), columns)
    examples = (
        example._replace(captions=known.get(example.id, ()))
        for example in photo_examples(
            model, paths, features, triplets, options.batch_size, progress
        )
    )
    return _explained(model, examples, options, {str(path): path for path in paths})


def explain_split(
    model: CaptionModel | str | Path,
    data: str | Path | PreparedDataset | Examples,
    split: str = "val",
    *,
    images: Any = None,
    device: torch.device | str | None = None,
    progress: bool = True,
    **decoding: Any,
) -> Iterator[Explanation]:
    """As :func:`evaluate`, but gives an :class:`Explanation` of each image, and no scores.

    A dataset holds no photos; ``images`` is their folder, or the Hugging Face dataset that they
    are in.
    """
    options, model = Decoding(**decoding), load_model(model, device)
    examples = open_split(model, data, split)
    photos = {} if images is None else _photos(examples, images)
    return _explained(model, captioned_examples(model, examples, progress), options, photos)


def _explained(
    model: Any, examples: Iterable[Example], options: Decoding, photos: Mapping[Any, Photo]
) -> Iterator[Explanation]:
    vocabulary, attends = vocabulary_of(model), hasattr(model, "step_with_attention")
    for batch, decoded in decode_batches(model, examples, options, return_attention=attends):
        is_word = (decoded.mask & (decoded.tokens != EOS))[:, 0].cpu()
        tokens = decoded.tokens[:, 0].cpu()
        attention = {name: w[:, 0].cpu() for name, w in (decoded.attention or {}).items()}
        for row, example in enumerate(batch):
            yield Explanation(
                words=[vocabulary.decode([token]) for token in tokens[row, is_word[row]].tolist()],
                attention={
                    name: _unpadded(name, weights[row, is_word[row]], example)
                    for name, weights in attention.items()
                },
                photo=photos.get(example.id),
                boxes=example.boxes,
                labels=example.labels,
                triplets=example.triplets,
                references=example.captions,
                id=example.id,
            )


def _unpadded(name: str, weights: Tensor, example: Example) -> Tensor:
    regions, triplets = slice(len(example.features)), slice(len(example.triplets or ()))
    axes = {"regions": [regions], "pairs": [regions, regions], "triplets": [triplets]}
    return weights[(slice(None), *axes.get(name, []))]


def _references(
    paths: Sequence[Path], file: Path, columns: Mapping[str, str] | None
) -> dict[Any, Sequence[str]]:
    images = read_captions(file, columns)
    matches = catalogue_of(paths).matches(list(map(name_of, images)), file)
    known = {str(paths[row]): images[listed].captions for row, listed in matches.items()}
    if not any(known.values()):
        warnings.warn(f"{file} has no captions for any of these photos", stacklevel=3)
    return dict(known)


def _photos(examples: Examples, source: Any) -> dict[Any, Photo]:
    if isinstance(examples, Split):
        records, rows = examples.dataset.records, examples.rows
        images = [CaptionedImage(r["id"], r["file_name"], (), None) for r in records]
    else:
        rows = list(range(len(examples)))
        ids: list[Any] = [example_at(examples, row).id for row in rows]
        images = [CaptionedImage(image, None, (), None) for image in ids]
    held = photos_in(source) if is_dataset(source) else {}
    if held and (lacking := [name_of(images[r]) for r in rows if name_of(images[r]) not in held]):
        raise InputError(f"the dataset has no photo for {lacking[0]}")
    if held:
        return {images[row].id: held[name_of(images[row])] for row in rows}
    found = locate_photos(Path(source), Catalogue(images, wanted=rows))
    return {images[row].id: photo for row, photo in zip(rows, found, strict=True)}
