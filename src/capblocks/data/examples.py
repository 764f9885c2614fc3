"""One image as a dataset gives it, and many as a model takes them."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from capblocks.errors import InputError
from capblocks.inputs import Inputs
from capblocks.ops.trees import map_tensors
from capblocks.text import Vocabulary
from capblocks.tokens import EOS, PAD


class Example(NamedTuple):
    """An image. Your own ``Dataset`` may give these, or tuples or dictionaries of the same."""

    features: Any
    """``[N, D]``, a tensor or an array. N may differ between images. For a model of your own, also
    pixels, or any tuple or dictionary of tensors, of one shape for all images."""
    captions: Sequence[Any] = ()
    """Texts, or sequences of ids in the vocabulary that you train with."""
    triplets: Sequence[Sequence[Any]] | None = None
    """(subject, predicate, object) labels, best first."""
    id: int | str | None = None
    boxes: Any = None
    labels: Sequence[str] | None = None


class Examples(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


def example_at(dataset: Examples, index: int) -> Example:
    item = dataset[index]
    if isinstance(item, Mapping) and "features" in item:
        example = Example(**{field: item[field] for field in Example._fields if field in item})
    elif isinstance(item, tuple | list) and 1 <= len(item) <= len(Example._fields):
        example = Example(*item)
    else:
        raise InputError(f"item {index} must be (features, captions), or a dictionary of those")
    image_id = index if example.id is None else example.id
    # An id from a tensor of ids would hash by identity, and can't be written as JSON.
    image_id = image_id.item() if isinstance(image_id, Tensor | np.generic) else image_id
    return example._replace(captions=_as_captions(example.captions), id=image_id)


def _as_captions(captions: Any) -> list[Any]:
    """A list of captions, from one or several, without the rows that only pad a table of ids."""
    captions = captions.tolist() if isinstance(captions, Tensor | np.ndarray) else captions
    if isinstance(captions, str) or (captions and isinstance(captions[0], Integral)):
        captions = [captions]
    return [c for c in captions if isinstance(c, str) or any(token != PAD for token in c)]


def caption_texts(example: Example, vocabulary: Vocabulary | None) -> list[str]:
    """An image's captions as texts, whether it has them as texts or as ids."""
    if not example.captions:
        raise InputError(f"image {example.id} has no captions")
    if all(isinstance(caption, str) for caption in example.captions):
        return list(example.captions)
    if vocabulary is None:
        raise InputError("captions must be texts, unless you pass the vocabulary of their ids")
    try:
        return [c if isinstance(c, str) else vocabulary.decode(c) for c in example.captions]
    except (ValueError, TypeError) as error:
        raise InputError(f"image {example.id} has an unusable caption: {error}") from error


@lru_cache(maxsize=2**16)
def label_words(label: str, tokenizer: Any = "unicode") -> Sequence[str]:
    return Vocabulary((), tokenizer).split(label.replace("_", " "))


def region_width(features: Any) -> int | None:
    """D, if these are regions ``[N, D]`` and not some other input."""
    match features:
        case [[Real(), *_] as first, *_] if isinstance(features, list):
            return len(first)
    return features.shape[1] if getattr(features, "ndim", None) == 2 else None


@torch.no_grad()
def collate_inputs(
    examples: Sequence[Example],
    feature_dim: int | None,
    triplet_vocabulary: Vocabulary | None,
    *,
    buckets: bool = False,
) -> Any:
    """Pad images to a batch. Triplets are included when there is a vocabulary for them.

    With ``buckets``, an axis that needs padding is padded to one of a few lengths. Inputs that
    aren't regions are stacked as they are.
    """
    if (feature_dim := feature_dim or region_width(examples[0].features)) is None:
        return stacked(examples)
    for example in examples:
        if len(shape := np.shape(example.features)) != 2 or shape[1] != feature_dim:
            raise InputError(
                f"image {example.id} has features of shape {list(shape)}, not [N, {feature_dim}]"
            )
    counts = [len(example.features) for example in examples]
    features = torch.empty(len(examples), _room(counts, 8 * buckets), feature_dim)
    for row, example in zip(features, examples, strict=True):
        regions = example.features
        row[: len(regions)] = regions if isinstance(regions, Tensor) else torch.tensor(regions)
        row[len(regions) :] = 0
    if not (finite := features.flatten(1).mean(1).isfinite()).all():
        raise InputError(f"image {examples[int(finite.int().argmin())].id} has NaN or inf features")
    mask = torch.arange(features.shape[1]) < torch.tensor(counts)[:, None]
    triplets = triplet_vocabulary and _triplet_ids(examples, triplet_vocabulary, buckets)
    return Inputs(features, None if mask.all() else mask, triplets)  # type: ignore[arg-type]


def stacked(examples: Sequence[Example]) -> Any:
    try:
        batch = default_collate([example.features for example in examples])
    except (TypeError, RuntimeError, KeyError, IndexError) as error:
        raise InputError(
            f"the inputs of images {[example.id for example in examples][:8]} must be regions "
            f"[N, D], or else tensors of one shape: {error}"
        ) from error
    batch = dict(batch) if isinstance(batch, Mapping) else batch
    return map_tensors(lambda x: x.float() if x.dtype == torch.float64 else x, batch)


def _triplet_ids(examples: Sequence[Example], vocabulary: Vocabulary, buckets: bool) -> Tensor:
    graphs = []
    for example in examples:
        if example.triplets is None:
            raise InputError(f"this model needs triplets, and image {example.id} has none")
        labels = [label for triplet in example.triplets for label in triplet[:3]]
        graphs.append(
            [vocabulary.encode(label_words(label, vocabulary.tokenizer)) for label in labels]
        )
    rows = 3 * _room([len(labels) // 3 for labels in graphs], 4 * buckets)
    return _padded(graphs, rows, 2 * buckets).unflatten(1, (-1, 3))


def collate_captions(
    captions: Sequence[Sequence[Sequence[int]]], *, buckets: bool = False
) -> Tensor:
    """Each image's captions as ``[B, G, T]``: words, EOS, then PAD.

    With ``buckets``, G and T are rounded up to one of a few sizes, as suits a GPU.
    """
    rows = _room([len(image) for image in captions], 2 * buckets)
    return _padded([[[*ids, EOS] for ids in image] for image in captions], rows, 4 * buckets)


def _room(sizes: Sequence[int], step: int) -> int:
    """The largest size. If sizes differ, it is rounded up by ``step``, or by more when large.

    Equal sizes are left alone, so that a model that ignores masks never meets padding on them.
    """
    largest = max([1, *sizes])
    if not step or len(set(sizes)) < 2:
        return largest
    step = max(step, 2 ** largest.bit_length() // 8)  # four buckets for each doubling
    return -(-largest // step) * step


def _padded(groups: Sequence[Sequence[Sequence[int]]], most: int, step: int) -> Tensor:
    length = _room([len(ids) for group in groups for ids in group], step)
    table = np.full((len(groups), most, length), PAD, np.int64)
    for rows, group in zip(table, groups, strict=True):
        for row, ids in zip(rows, group, strict=False):
            row[: len(ids)] = ids
    return torch.from_numpy(table)
