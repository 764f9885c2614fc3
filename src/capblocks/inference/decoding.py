"""From examples to captions, a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple

import regex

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
from capblocks.text.scripts import is_unspaced

# For a model that has none of its own.
USUAL = {"beams": 3, "max_length": 20, "length_penalty": 0.7, "no_repeat_ngram": 0}
_OPEN_END = regex.compile(r"""(?:[\s\p{Ps}\p{Pi}¿¡-]|(?<!\S)["'])$""")
_LIMITS = {"beams": (1, 10**4), "max_length": (1, 10**5), "no_repeat_ngram": (0, 10**5)}
_LIMITS |= {"batch_size": (1, 10**9)}


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """The keyword options of :class:`CaptionPipeline`, :func:`caption` and :func:`evaluate`.

    Those left as ``None`` come from the model's ``decoding``, which training sets. A model without
    any uses 3 beams, 20 tokens, a length penalty of 0.7 and the English
    :data:`~capblocks.metrics.BAD_ENDINGS`. Captions are never empty.
    """

    beams: int | None = None
    """1 is greedy decoding."""
    max_length: int | None = None
    """The most tokens after any prefix, counting EOS."""
    length_penalty: float | None = None
    """As in :func:`~capblocks.beam_search`. With 0, beams favour captions that are too short."""
    no_repeat_ngram: int | None = None
    bad_endings: Sequence[str] | None = None
    """Words that never end a caption."""
    prefix: str = ""
    """Text that every caption starts with, and that the model continues."""
    batch_size: int = 64
    precision: Precision = "auto"

    def __post_init__(self) -> None:
        check_length_penalty(self.length_penalty or 0)
        for name, (least, most) in _LIMITS.items():
            value = getattr(self, name)
            if value is not None and not (
                isinstance(value, Integral) and least <= int(value) <= most
            ):
                raise InputError(
                    f"{name} must be a whole number of at least {least} and at most {most:,}, "
                    f"got {value!r}"
                )
        object.__setattr__(self, "prefix", self.prefix or "")

    def for_model(self, model: Any) -> Any:
        """With every option that was left open filled in."""
        own = {**USUAL, "bad_endings": BAD_ENDINGS, **(getattr(model, "decoding", None) or {})}
        return replace(self, **{k: x for k, x in own.items() if getattr(self, k, 0) is None})

    def constraints(self, vocabulary: Vocabulary) -> dict[str, Any]:
        """As the keyword options of the decoding functions."""
        options, prefix = self.for_model(None), vocabulary.encode(self.prefix)
        rules = Constraints(
            max_length=len(prefix) + options.max_length,
            min_length=len(prefix) + 1,
            no_repeat_ngram=options.no_repeat_ngram,
            bad_endings=vocabulary.ids(
                w if w in vocabulary else w.lower() for w in options.bad_endings
            ),
            prefix=prefix,
        )
        return vars(rules)

    def pieces(self, vocabulary: Vocabulary, tokens: Sequence[int]) -> list[str]:
        """What each token adds to the caption. The prefix stays as it was typed, in the first."""
        opening = vocabulary.split(self.prefix)
        pieces = vocabulary.pieces([*opening, *vocabulary.words_of(tokens)[len(opening) :]])
        if not (typed := self.prefix.lstrip()) or not (rest := pieces[len(opening) :]):
            return pieces
        if not regex.match(r"\w", typed[-1]):  # what was typed takes the place of the next gap
            word = regex.sub(r"^[\s,.;:!?\"“«]+(?=\S)", "", rest[0])
            rest[0] = word if _OPEN_END.search(typed) or is_unspaced(word) else f" {word}"
        if not opening:
            return [typed + rest[0], *rest[1:]]
        return [typed, *[""] * (len(opening) - 1), *rest]

    def text(self, vocabulary: Vocabulary, tokens: Sequence[int]) -> str:
        return (
            "".join(self.pieces(vocabulary, tokens)) if self.prefix else vocabulary.decode(tokens)
        )


class ScoredCaption(NamedTuple):
    """A caption, and its log-probability divided by its length to the power of the penalty."""

    text: str
    score: float


def generate(
    model: Any, examples: Iterable[Example], options: Decoding
) -> Iterator[tuple[Any, str]]:
    """Each example's id and caption, decoded in batches and in eval mode."""
    return ((image, best.text) for image, (best,) in ranked_captions(model, examples, options, 1))


def ranked_captions(
    model: Any, examples: Iterable[Example], options: Decoding, n_best: int
) -> Iterator[tuple[Any, list[ScoredCaption]]]:
    if not isinstance(n_best, Integral) or n_best < 1:
        raise InputError(f"n_best must be a whole number of at least 1, got {n_best}")
    vocabulary = vocabulary_of(model)
    for batch, decoded in decode_batches(model, examples, options, n_best=n_best):
        found = zip(decoded.tokens.tolist(), decoded.scores.tolist(), strict=True)
        for example, (captions, scores) in zip(batch, found, strict=True):
            texts = (options.text(vocabulary, tokens) for tokens in captions)
            best, *others = map(ScoredCaption, texts, scores)
            yield example.id, [best, *(other for other in others if other.text)]


def decode_batches(
    model: Any,
    examples: Iterable[Example],
    given: Decoding,
    *,
    n_best: int = 1,
    return_attention: bool = False,
) -> Iterator[tuple[list[Example], Decoded]]:
    options = given.for_model(model)
    rules = options.constraints(vocabulary_of(model)) | {"return_attention": return_attention}
    beams, ranking = max(options.beams, n_best), {"length_penalty": options.length_penalty}
    device, feature_dim, remaining = model.head.weight.device, feature_dim_of(model), iter(examples)
    while batch := list(islice(remaining, options.batch_size)):
        inputs = collate_inputs(batch, feature_dim, getattr(model, "triplet_vocabulary", None))
        inputs = inputs._replace(features=inputs.features.to(model.head.weight.dtype))
        inputs = map_tensors(lambda tensor: tensor.to(device), inputs)
        with evaluating(model), autocast(device, options.precision):
            if beams == 1:
                decoded = greedy(model, inputs, **rules)
                lengths = decoded.mask.sum(-1).float() ** options.length_penalty
                decoded = decoded._replace(scores=decoded.scores / lengths)
            else:
                decoded = beam_search(model, inputs, beams, n_best=n_best, **ranking, **rules)
        yield batch, decoded
