"""Captions for photos, and scores for datasets."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from capblocks.data.examples import Example, Examples
from capblocks.data.prepared import PreparedDataset
from capblocks.inference.batches import generate
from capblocks.inference.decoding import Decoding
from capblocks.inference.loading import load_model, vocabulary_of
from capblocks.inference.pipeline import CaptionPipeline
from capblocks.inference.sources import captioned_examples, open_split, photo_paths
from capblocks.metrics import Scores, score
from capblocks.models import CaptionModel


def caption(
    model: CaptionModel | str | Path,
    photos: str | Path | Iterable[str | Path],
    *,
    progress: bool = True,
    **options: Any,
) -> dict[Path, str]:
    """Caption photos, and folders of them, through the extractors that the model was trained with.

    The options are those of :class:`CaptionPipeline`. A model trained on features or triplets from
    elsewhere needs those for the new photos too, as ``features`` and ``triplets``.
    """
    paths = photo_paths(photos, progress)
    captions = CaptionPipeline(model, progress=progress, **options)(paths)
    return dict(zip(paths, captions, strict=True))


def evaluate(
    model: CaptionModel | str | Path,
    data: str | Path | PreparedDataset | Examples,
    split: str = "val",
    *,
    tokenizer: Any = None,
    model_class: Any = None,
    device: torch.device | str | None = None,
    progress: bool = True,
    **decoding: Any,
) -> tuple[dict[Any, str], Scores]:
    """Caption a split of a prepared dataset, or your own ``Dataset``, and score the captions.

    Returns the captions by image id, and their scores. ``tokenizer`` is that of
    :func:`~capblocks.metrics.score`, ``model_class`` that of :class:`CaptionPipeline`, and the
    other options are those of :class:`Decoding`.
    """
    options, model = Decoding(**decoding), load_model(model, device, model_class)
    examples, references = open_split(model, data, split), {}

    def with_references_noted() -> Iterator[Example]:
        for example in captioned_examples(model, examples, progress):
            references[example.id] = example.captions
            yield example

    captions = dict(generate(model, with_references_noted(), options))
    return captions, score(
        references, captions, tokenizer=tokenizer or vocabulary_of(model).score_tokenizer
    )
