"""Captions for photos, and scores for datasets."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from capblocks.data.examples import Example, Examples
from capblocks.data.extractors.protocol import SceneGraphGenerator
from capblocks.data.prepared import PreparedDataset
from capblocks.inference.decoding import Decoding, generate
from capblocks.inference.loading import load_model
from capblocks.inference.sources import captioned_examples, open_split, photo_examples, photo_paths
from capblocks.metrics import Scores, score
from capblocks.models import CaptionModel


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
    options, paths = Decoding(**decoding), photo_paths(photos, progress)
    model = load_model(model, device)
    examples = photo_examples(model, paths, features, triplets, options.batch_size, progress)
    captions = dict(generate(model, examples, options))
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
    options, model = Decoding(**decoding), load_model(model, device)
    examples, references = open_split(model, data, split), {}

    def with_references_noted() -> Iterator[Example]:
        for example in captioned_examples(model, examples, progress):
            references[example.id] = example.captions
            yield example

    captions = dict(generate(model, with_references_noted(), options))
    return captions, score(references, captions)
