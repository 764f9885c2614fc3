"""From examples to words, a batch at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from capblocks.data.examples import Example, collate_inputs
from capblocks.decoding.beam import beam_search, check_length_penalty
from capblocks.decoding.constraints import Constraints
from capblocks.decoding.modes import evaluating
from capblocks.decoding.protocol import Decoded
from capblocks.decoding.stepwise import greedy
from capblocks.errors import InputError
from capblocks.hardware import Precision, autocast
from capblocks.inference.loading import feature_dim_of, vocabulary_of
from capblocks.metrics import BAD_ENDINGS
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
    length_penalty: float = 0.7
    """As in :func:`~capblocks.beam_search`. With 0, beams favour captions that are too short."""
    no_repeat_ngram: int = 0
    batch_size: int = 64
    precision: Precision = "auto"

    def __post_init__(self) -> None:
        check_length_penalty(self.length_penalty)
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


def generate(
    model: Any, examples: Iterable[Example], options: Decoding
) -> Iterator[tuple[Any, str]]:
    """Each example's id and caption, decoded in batches and in eval mode."""
    vocabulary = vocabulary_of(model)
    for batch, decoded in decode_batches(model, examples, options):
        for example, tokens in zip(batch, decoded.tokens[:, 0].tolist(), strict=True):
            yield example.id, vocabulary.decode(tokens)


def decode_batches(
    model: Any, examples: Iterable[Example], options: Decoding, *, return_attention: bool = False
) -> Iterator[tuple[list[Example], Decoded]]:
    rules = options.constraints(vocabulary_of(model)) | {"return_attention": return_attention}
    device, feature_dim, remaining = model.head.weight.device, feature_dim_of(model), iter(examples)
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
        yield batch, decoded
