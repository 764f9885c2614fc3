"""The training images: their words, read once, and their batches."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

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
    region_width,
    stacked,
)
from capblocks.data.prepared import Split
from capblocks.errors import InputError
from capblocks.files import bytes_digest, digest
from capblocks.text import Vocabulary
from capblocks.text.habits import bad_endings, length_limit, usual_min_count
from capblocks.text.subwords import UNKNOWN, Subwords
from capblocks.tokens import EOS
from capblocks.training.identity import seeded, tensors_digest

# The largest over the mean, for captions, regions and words. Usual data stays in one batch.
_PADDING_BORNE = 2, 4, 8
_READ_TWICE, _MOST_UNKNOWN = 8, 0.05


class Batch(NamedTuple):
    inputs: Any
    captions: Any  # [B, G, T], or None for SCST
    image_index: Tensor  # [B]


class Corpus:
    """A dataset with its captions as ids.

    Without a ``vocabulary``, one is built from them. One that ``grows`` gets their new words.
    """

    def __init__(
        self,
        examples: Examples,
        vocabulary: Vocabulary | None,
        min_count: int | None,
        *,
        grows: bool = False,
        learns_habits: bool = True,
    ) -> None:
        cutter = Vocabulary(()) if vocabulary is None else vocabulary
        if not len(examples):
            raise InputError("there are no training images")
        self.examples = examples
        self.feature_dim = region_width(example_at(examples, 0).features)  # None for other inputs
        self.triplet_vocabulary: Vocabulary | None = None  # set it to have triplets in batches
        self.labels: set[str] | None = None
        spellings: dict[str, str] = {}  # one string object a word, not one an occurrence
        words, inputs, written = [], [], []
        prepared = examples.dataset if isinstance(examples, Split) else None
        for index in range(len(examples)):
            example = example_at(examples, index) if prepared else _repeatably(examples, index)
            inputs += [] if prepared else [_inputs_digest(example)]
            captions = _caption_words(example, cutter)
            written += [c if isinstance(c, str) else () for c in example.captions]
            words.append([[*map(spellings.setdefault, caption, caption)] for caption in captions])
            if example.triplets is not None:
                self.labels = self.labels or set()
                self.labels.update(label for triplet in example.triplets for label in triplet[:3])
        flat = [caption for captions in words for caption in captions]
        if learns_habits:
            self.length_limit, self.bad_endings = length_limit(flat), bad_endings(flat)
        has_subwords = isinstance(cutter.tokenizer, Subwords)  # which are there to be rare
        if has_subwords and sum(c.count(UNKNOWN) for c in flat) > _MOST_UNKNOWN * sum(
            map(len, flat)
        ):
            raise InputError(
                f"the tokenizer doesn't know over {_MOST_UNKNOWN:.0%} of the captions' tokens; "
                "choose one for their language, or leave it to the default"
            )
        self.min_count = min_count or (1 if has_subwords else usual_min_count(flat))
        self.vocabulary = cutter
        if grows or vocabulary is None:
            self.vocabulary = cutter.extended(written, min_count=self.min_count, words=flat)
        if not self.vocabulary.words:
            raise InputError(f"no word occurs {self.min_count} times in training; lower min_count")
        self.references = self.vocabulary.encode_references(words)
        self.fingerprint = digest([self.feature_dim, self.vocabulary.words, self.references])
        # Inputs that differ each time they are read can't identify a dataset.
        again = (_inputs_digest(_repeatably(examples, n)) for n in range(len(inputs))[:_READ_TWICE])
        is_steady = list(again) == inputs[:_READ_TWICE]
        self.inputs_fingerprint = prepared.fingerprint if prepared else is_steady and digest(inputs)

    def label_vocabulary(self, known: Vocabulary | None = None) -> Vocabulary:
        if self.labels is None:
            raise InputError(
                "this model needs triplets and the data has none; "
                "prepare it with --scene-graphs, --triplets or --detector"
            )
        known = known or Vocabulary((), "ptb" if self.vocabulary.tokenizer == "ptb" else "unicode")
        return known.extended([label_words(x, known.tokenizer) for x in self.labels], min_count=1)

    def __len__(self) -> int:
        return len(self.references)

    def batch(self, indices: Sequence[int]) -> Batch:
        return self.read(indices, whole=True)()[0]

    def read(
        self,
        indices: Sequence[int],
        region_dropout: float = 0.0,
        *,
        whole: bool = False,
        buckets: bool = False,
        with_captions: bool = True,
    ) -> Callable[[], list[Batch]]:
        """Does all that is random, and returns a job that collates the images.

        That gives one batch, unless a few large images would make it mostly padding. Those go
        apart, if the batch needn't be ``whole``.
        """
        examples = {index: example_at(self.examples, index) for index in indices}
        parts = [list(indices)]
        if not whole:
            sizes = np.maximum([self._sizes(index, examples[index]) for index in indices], 1)
            parts = [[indices[n] for n in rows] for rows in _alike(sizes, np.arange(len(sizes)))]
        if region_dropout and self.feature_dim:
            examples = {n: _with_fewer_regions(examples[n], region_dropout) for n in indices}

        def collated(rows: list[int]) -> Batch:
            own, labels = [examples[n] for n in rows], self.triplet_vocabulary
            inputs = collate_inputs(own, self.feature_dim, labels, buckets=buckets)
            captions = self._captions(rows, buckets) if with_captions else None
            return Batch(inputs, captions, torch.tensor(rows))

        return lambda: [*map(collated, parts)]

    def length_buckets(self) -> Tensor:
        """For each image, its longest caption's length in steps of 4, or else the usual one."""
        steps = torch.tensor([max(map(len, captions)) // 4 for captions in self.references])
        return steps.clamp_min(steps.median())

    def _sizes(self, index: int, example: Example) -> tuple[int, int, int]:
        regions = (*np.shape(example.features), 0)[0] if self.feature_dim else 1
        return len(self.references[index]), regions, max(map(len, self.references[index]))

    def _captions(self, indices: Sequence[int], buckets: bool) -> Tensor:
        captions = collate_captions([self.references[n] for n in indices], buckets=buckets)
        return captions.masked_fill_(captions >= len(self.vocabulary), self.vocabulary.unk)

    def batches(self, size: int, count: int | None = None) -> Iterable[Batch]:
        """One pass over the images, or over the first ``count``."""
        parts = torch.arange(count or len(self)).split(size)
        return (batch for part in parts for batch in self.read(part.tolist())())

    def log_frequencies(self) -> Tensor:
        """Of each id among the captions' tokens, counting one more of each."""
        ids = [token for image in self.references for words in image for token in (*words, EOS)]
        tokens, size = torch.tensor(ids), len(self.vocabulary)
        counts = tokens.where(tokens < size, self.vocabulary.unk).bincount(minlength=size) + 1
        return (counts / counts.sum()).log()

    def share_of_words_beyond(self, size: int) -> float:
        """Of the captions' words, the share that only a vocabulary above this size knows."""
        ids = np.fromiter((n for image in self.references for words in image for n in words), int)
        return float(((size <= ids) & (ids < len(self.vocabulary))).mean())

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
    return seeded(partial(example_at, examples, index), index)


def _inputs_digest(example: Example) -> str:
    labels = [[*triplet[:3]] for triplet in example.triplets or ()]
    features = example.features
    if region_width(features) and not isinstance(features, Tensor):
        features = torch.tensor(np.asarray(features))
    elif not isinstance(features, Tensor | None):  # collating will name an image that has none
        features = stacked([example])
    return tensors_digest(features) + bytes_digest(str(labels).encode())


def _with_fewer_regions(example: Example, dropout: float) -> Example:
    """Left out rather than masked, so that they cost no time."""
    features = example.features
    if np.ndim(features) != 2:  # collating will name the image
        return example
    features = features if isinstance(features, Tensor) else np.asarray(features)
    kept = torch.randperm(len(features))[: max(1, round(len(features) * (1 - dropout)))]
    return example._replace(features=features[kept.tolist()])


def _caption_words(example: Example, vocabulary: Vocabulary) -> list[Sequence[str]]:
    if not (example.captions and all(isinstance(caption, str) for caption in example.captions)):
        caption_texts(example, vocabulary if vocabulary.words else None)  # for its errors
    # Ids are words already, and cutting their text again could split them differently.
    return [
        vocabulary.split(caption) if isinstance(caption, str) else vocabulary.words_of(caption)
        for caption in example.captions
    ]
