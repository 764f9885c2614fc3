"""Captions with their attention, one image at a time, since a dataset's would fill memory."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from capblocks.data.catalogue import Catalogue
from capblocks.data.examples import Example, Examples, example_at
from capblocks.data.extractors.protocol import SceneGraphGenerator
from capblocks.data.photo_folder import locate_photos
from capblocks.data.prepared import PreparedDataset, Split
from capblocks.data.readers import CaptionedImage, read_captions
from capblocks.inference.decoding import Decoding, decode_batches
from capblocks.inference.explanation import Explanation
from capblocks.inference.loading import load_model, vocabulary_of
from capblocks.inference.sources import captioned_examples, open_split, photo_examples, photo_paths
from capblocks.models import CaptionModel
from capblocks.tokens import EOS


def explain(
    model: CaptionModel | str | Path,
    photos: str | Path | Iterable[str | Path],
    *,
    references: str | Path | None = None,
    features: str | Path | None = None,
    triplets: str | Path | SceneGraphGenerator | None = None,
    device: torch.device | str | None = None,
    progress: bool = True,
    **decoding: Any,
) -> Iterator[Explanation]:
    """As :func:`caption`, but gives an :class:`Explanation` of each photo, whose id is its path.

    ``references`` is a caption file, which needn't list every photo. With ``features``, photos
    come in the order of that file.
    """
    options, paths, model = Decoding(**decoding), photo_paths(photos), load_model(model, device)
    known = {} if references is None else _references(paths, Path(references))
    examples = (
        example._replace(captions=known.get(example.id, ()))
        for example in photo_examples(model, paths, features, triplets, progress)
    )
    return _explained(model, examples, options, {str(path): path for path in paths})


def explain_split(
    model: CaptionModel | str | Path,
    data: str | Path | PreparedDataset | Examples,
    split: str = "val",
    *,
    images: str | Path | None = None,
    device: torch.device | str | None = None,
    progress: bool = True,
    **decoding: Any,
) -> Iterator[Explanation]:
    """As :func:`evaluate`, but gives an :class:`Explanation` of each image, and no scores.

    A dataset holds no photos; ``images`` is their folder.
    """
    options, model = Decoding(**decoding), load_model(model, device)
    examples = open_split(model, data, split)
    photos = {} if images is None else _photos(examples, Path(images))
    return _explained(model, captioned_examples(model, examples, progress), options, photos)


def _explained(
    model: Any, examples: Iterable[Example], options: Decoding, photos: Mapping[Any, Path]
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


def _references(paths: Sequence[Path], file: Path) -> dict[Any, Sequence[str]]:
    """By the longest end of a photo's path that the file has, or else by its name or number."""
    images = read_captions(file)
    catalogue, rows = Catalogue(images), {image.file_name: n for n, image in enumerate(images)}
    known: dict[Any, Sequence[str]] = {}
    for path in paths:
        parts = path.absolute().parts
        ends = ("/".join(parts[start:]) for start in range(len(parts)))
        listed = next((rows[end] for end in ends if end in rows), None)
        if (row := catalogue.find(path.name, file) if listed is None else listed) is not None:
            known[str(path)] = images[row].captions
    if not any(known.values()):
        warnings.warn(f"{file} has no captions for any of these photos", stacklevel=3)
    return known


def _photos(examples: Examples, folder: Path) -> dict[Any, Path]:
    if isinstance(examples, Split):
        records = [examples.dataset.records[row] for row in examples.rows]
        names = {record["id"]: record["file_name"] for record in records}
    else:
        names = {example_at(examples, index).id: None for index in range(len(examples))}
    images = [CaptionedImage(image, name, (), None) for image, name in names.items()]
    return dict(zip(names, locate_photos(folder, images), strict=True))
