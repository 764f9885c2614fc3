"""Captions with their attention, one image at a time, since a dataset's would fill memory."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import regex
import torch
import torch.nn.functional as F
from torch import Tensor

from capblocks.data.catalogue import name_of
from capblocks.data.examples import Example, Examples, region_width
from capblocks.data.photo_folder import photos_of_examples
from capblocks.data.prepared import PreparedDataset
from capblocks.data.readers import read_captions
from capblocks.data.readers.photos import Photo
from capblocks.inference.batches import BatchDecoder
from capblocks.inference.decoding import Decoding
from capblocks.inference.explanation import Explanation
from capblocks.inference.loading import load_model, vocabulary_of
from capblocks.inference.pipeline import CaptionPipeline
from capblocks.inference.sources import (
    captioned_examples,
    catalogue_of,
    open_split,
    photo_paths,
)
from capblocks.models import CaptionModel
from capblocks.text.scripts import UNSPACED

# After a space, or at a letter of a script without spaces. Closing punctuation stays with its word.
_WORD_START = regex.compile(
    rf"(?<=\s)\S*[\w\p{{S}}\p{{Ps}}\p{{Pi}}]|(?!\p{{M}}){UNSPACED}", regex.V1
)


def explain(
    model: CaptionModel | str | Path,
    photos: str | Path | Iterable[str | Path],
    *,
    references: str | Path | None = None,
    columns: Mapping[str, str] | None = None,
    progress: bool = True,
    **options: Any,
) -> Iterator[Explanation]:
    """As :func:`caption`, but gives an :class:`Explanation` of each photo, whose id is its path.

    ``references`` is a caption file, which needn't list every photo, and ``columns`` is as in
    :func:`~capblocks.data.prepare`. With ``features``, photos come in the order of that file.
    """
    paths = photo_paths(photos, progress)
    pipeline = CaptionPipeline(model, progress=progress, **options)
    known = {} if references is None else _references(paths, Path(references), columns)
    names: dict[Any, str] = dict(enumerate(map(str, paths)))
    examples = (
        example._replace(id=names[example.id], captions=known.get(names[example.id], ()))
        for example in pipeline.examples(paths)
    )
    return _explained(pipeline.model, examples, pipeline.decoding, {str(p): p for p in paths})


def explain_split(
    model: CaptionModel | str | Path,
    data: str | Path | PreparedDataset | Examples,
    split: str = "val",
    *,
    images: Any = None,
    model_class: Any = None,
    device: torch.device | str | None = None,
    progress: bool = True,
    **decoding: Any,
) -> Iterator[Explanation]:
    """As :func:`evaluate`, but gives an :class:`Explanation` of each image, and no scores.

    A dataset holds no photos; ``images`` is their folder, or the Hugging Face dataset that they
    are in.
    """
    options, model = Decoding(**decoding), load_model(model, device, model_class)
    examples = open_split(model, data, split)
    photos = {} if images is None else dict(photos_of_examples(examples, images))
    return _explained(model, captioned_examples(model, examples, progress), options, photos)


def _explained(
    model: Any, examples: Iterable[Example], options: Decoding, photos: Mapping[Any, Photo]
) -> Iterator[Explanation]:
    vocabulary, attends = vocabulary_of(model), hasattr(model, "step_with_attention")
    for batch, decoded in BatchDecoder().batches(
        model, examples, options, return_attention=attends
    ):
        tokens = decoded.tokens[:, 0].tolist()
        attention = {name: w[:, 0].cpu() for name, w in (decoded.attention or {}).items()}
        for row, example in enumerate(batch):
            words, shares = _shown_words(pieces := options.pieces(vocabulary, tokens[row]))
            yield Explanation(
                words=words,
                text="".join(pieces),
                attention={
                    name: _unpadded(name, _by_word(shares, weights[row]), example)
                    for name, weights in attention.items()
                },
                photo=photos.get(example.id),
                boxes=example.boxes,
                labels=example.labels,
                triplets=example.triplets,
                references=example.captions,
                id=example.id,
            )


def _shown_words(pieces: Sequence[str]) -> tuple[list[str], Tensor]:
    """The words as a reader sees them, and each one's share in each token: ``[words, tokens]``."""
    words: list[str] = []
    shares = torch.zeros(len(pieces), len(pieces))
    for place, piece in enumerate(pieces):
        if not words:
            words.append(piece)
        elif (start := _WORD_START.search(piece)) and any(map(str.isalnum, words[-1])):
            words[-1:] = words[-1] + piece[: start.start()], piece[start.start() :]
        else:
            words[-1] += piece
        shares[len(words) - 1, place] = 1
    return [word.strip() for word in words], F.normalize(shares[: len(words)], p=1)


def _by_word(shares: Tensor, weights: Tensor) -> Tensor:
    return torch.tensordot(shares, weights[: shares.shape[1]].float(), 1)


def _unpadded(name: str, weights: Tensor, example: Example) -> Tensor:
    regions = slice(len(example.features) if region_width(example.features) else None)
    triplets = slice(len(example.triplets or ()))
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
