"""The training images: their words, read once, and their batches."""

import random
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capblocks.data.examples import (
    Example,
    Examples,
    caption_texts,
    collate_captions,
    collate_inputs,
    example_at,
    label_words,
)
from capblocks.data.prepared import Split
from capblocks.errors import InputError
from capblocks.files import bytes_digest, digest
from capblocks.models import Inputs
from capblocks.text import Vocabulary, tokenize
from capblocks.tokens import EOS

# The largest over the mean, for captions, regions and words. Usual data stays in one batch.
_PADDING_BORNE = 2, 4, 8
_READ_TWICE = 8


class Batch(NamedTuple):
    inputs: Inputs
    captions: Tensor  # [B, G, T]
    image_index: Tensor  # [B]


class Corpus:
    """A dataset with its captions as ids. Without a ``vocabulary``, one is built from them."""

    def __init__(self, examples: Examples, vocabulary: Vocabulary | None, min_count: int) -> None:
        if not len(examples):
            raise InputError("there are no training images")
        self.examples = examples
        self.feature_dim: int = np.shape(example_at(examples, 0).features)[-1]
        self.triplet_vocabulary: Vocabulary | None = None  # set it to have triplets in batches
        self.labels: set[str] | None = None
        spellings: dict[str, str] = {}  # one string object a word, not one an occurrence
        words, inputs = [], []
        prepared = examples.dataset if isinstance(examples, Split) else None
        for index in range(len(examples)):
            example = example_at(examples, index) if prepared else _repeatably(examples, index)
            inputs += [] if prepared else [_inputs_digest(example)]
            captions = _caption_words(example, vocabulary)
            words.append([[spellings.setdefault(w, w) for w in caption] for caption in captions])
            if example.triplets is not None:
                self.labels = self.labels or set()
                self.labels.update(label for triplet in example.triplets for label in triplet[:3])
        self.vocabulary = vocabulary or Vocabulary.build(
            (caption for captions in words for caption in captions), min_count=min_count
        )
        if not self.vocabulary.words:
            raise InputError(f"no word occurs {min_count} times in training; lower min_count")
        self.references = self.vocabulary.encode_references(words)
        self.fingerprint = digest([self.feature_dim, self.vocabulary.words, self.references])
        # Inputs that differ each time they are read can't identify a dataset.
        again = (_inputs_digest(_repeatably(examples, n)) for n in range(len(inputs))[:_READ_TWICE])
        is_steady = list(again) == inputs[:_READ_TWICE]
        self.inputs_fingerprint = prepared.fingerprint if prepared else is_steady and digest(inputs)

    def label_vocabulary(self) -> Vocabulary:
        if self.labels is None:
            raise InputError(
                "this model needs triplets and the data has none; "
                "prepare it with --triplets or --detector"
            )
        return Vocabulary.build(map(label_words, self.labels), min_count=1)

    def __len__(self) -> int:
        return len(self.references)

    def batch(self, indices: Sequence[int], region_dropout: float = 0.0) -> Batch:
        examples = [example_at(self.examples, index) for index in indices]
        return self._collated(examples, indices, region_dropout)

    def even_batches(self, indices: Sequence[int], region_dropout: float = 0.0) -> list[Batch]:
        """One batch, unless a few large images would make it mostly padding. Those go apart."""
        examples = [example_at(self.examples, index) for index in indices]
        sizes = [
            (len(captions), (*np.shape(example.features), 0)[0], max(map(len, captions)))
            for example, captions in zip(
                examples, (self.references[n] for n in indices), strict=True
            )
        ]
        return [
            self._collated([examples[n] for n in rows], [indices[n] for n in rows], region_dropout)
            for rows in _alike(np.maximum(sizes, 1), np.arange(len(sizes)))
        ]

    def _collated(
        self, examples: list[Example], indices: Sequence[int], region_dropout: float
    ) -> Batch:
        if region_dropout:
            examples = [_with_fewer_regions(example, region_dropout) for example in examples]
        captions = collate_captions([self.references[index] for index in indices])
        return Batch(
            collate_inputs(examples, self.feature_dim, self.triplet_vocabulary),
            captions.masked_fill_(captions >= len(self.vocabulary), self.vocabulary.unk),
            torch.tensor(indices),
        )

    def batches(self, size: int, count: int | None = None) -> Iterable[Batch]:
        """One pass over the images, or over the first ``count``."""
        parts = torch.arange(count or len(self)).split(size)
        return (batch for part in parts for batch in self.even_batches(part.tolist()))

    def log_frequencies(self) -> Tensor:
        """Of each id among the captions' tokens, counting one more of each."""
        ids = [token for image in self.references for words in image for token in (*words, EOS)]
        tokens, size = torch.tensor(ids), len(self.vocabulary)
        counts = tokens.where(tokens < size, self.vocabulary.unk).bincount(minlength=size) + 1
        return (counts / counts.sum()).log()

    def steps(self, batch_size: int) -> int:
        return -(-len(self) // batch_size)


def _alike(sizes: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """Groups of ``rows`` in which no size is far above the mean."""
    largest, mean = sizes[rows].max(0), sizes[rows].mean(0)
    axis = (excess := largest / mean / _PADDING_BORNE).argmax()
    if excess[axis] <= 1:
        return [rows]
    large = sizes[rows, axis] > np.sqrt(largest * mean)[axis]
    return _alike(sizes, rows[~large]) + _alike(sizes, rows[large])


def _repeatably(examples: Examples, index: int) -> Example:
    """With any random augmentation the same each time."""
    random.seed(index)
    np.random.seed(index)
    torch.default_generator.manual_seed(index)
    return example_at(examples, index)


def _inputs_digest(example: Example) -> str:
    features = example.features
    features = features.detach().cpu().float() if isinstance(features, Tensor) else features
    labels = [[*triplet[:3]] for triplet in example.triplets or ()]
    return bytes_digest(np.ascontiguousarray(features, np.float32)) + bytes_digest(
        str(labels).encode()
    )


def _with_fewer_regions(example: Example, dropout: float) -> Example:
    """Left out rather than masked, so that they cost no time."""
    features = example.features
    if np.ndim(features) != 2:  # collating will name the image
        return example
    features = features if isinstance(features, Tensor) else np.asarray(features)
    kept = torch.randperm(len(features))[: max(1, round(len(features) * (1 - dropout)))]
    return example._replace(features=features[kept.tolist()])


def _caption_words(example: Example, vocabulary: Vocabulary | None) -> list[list[str]]:
    # Ids are words already, and tokenizing them again could split them differently.
    return [
        tokenize(text) if isinstance(caption, str) else text.split()
        for caption, text in zip(example.captions, caption_texts(example, vocabulary), strict=True)
    ]
