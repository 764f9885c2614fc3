"""From examples to captions, a batch at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Annotated, Any, NamedTuple

import regex
from pydantic import Field

from capblocks.data.examples import Example, collate_inputs, region_width
from capblocks.data.prefetch import prefetched, wants_static_shapes
from capblocks.decoding.beam import beam_search, check_length_penalty
from capblocks.decoding.constraints import Constraints
from capblocks.decoding.modes import evaluating
from capblocks.decoding.protocol import Decoded
from capblocks.decoding.stepwise import greedy
from capblocks.hardware import Precision, autocast
from capblocks.inference.loading import feature_dim_of, vocabulary_of
from capblocks.metrics import BAD_ENDINGS
from capblocks.ops.trees import map_tensors
from capblocks.settings import Count, check_fields, check_value
from capblocks.text import Vocabulary
from capblocks.text.scripts import is_unspaced

# For a model that has none of its own.
USUAL = {"beams": 3, "max_length": 20, "length_penalty": 0.7, "no_repeat_ngram": 0}
SAVED_WITH_A_MODEL = (*USUAL, "bad_endings")
_OPEN_END = regex.compile(r"""(?:[\s\p{Ps}\p{Pi}¿¡-]|(?<!\S)["'])$""")


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """The keyword options of :class:`CaptionPipeline`, :func:`caption` and :func:`evaluate`.

    Those left as ``None`` come from the model's ``decoding``, which training sets. A model without
    any uses 3 beams, 20 tokens, a length penalty of 0.7 and the English
    :data:`~capblocks.metrics.BAD_ENDINGS`. Captions are never empty.
    """

    beams: Annotated[int, Field(ge=1, le=10**4)] | None = None
    """1 is greedy decoding."""
    max_length: Annotated[int, Field(ge=1, le=10**5)] | None = None
    """The most tokens after any prefix, counting EOS."""
    length_penalty: float | None = None
    """As in :func:`~capblocks.beam_search`. With 0, beams favour captions that are too short."""
    no_repeat_ngram: Annotated[int, Field(ge=0, le=10**5)] | None = None
    bad_endings: Sequence[str] | None = None
    """Words that never end a caption."""
    prefix: str = ""
    """Text that every caption starts with, and that the model continues."""
    batch_size: Annotated[int, Field(ge=1, le=10**9)] = 64
    precision: Precision = "auto"

    def __post_init__(self) -> None:
        object.__setattr__(self, "prefix", self.prefix or "")
        if isinstance(self.bad_endings, Iterable) and not isinstance(self.bad_endings, str):
            object.__setattr__(self, "bad_endings", sorted(self.bad_endings))
        check_fields(self)
        check_length_penalty(self.length_penalty or 0)

    def saved(self) -> dict[str, Any]:
        """The options that a model keeps as its own."""
        return {name: getattr(self, name) for name in SAVED_WITH_A_MODEL}

    def for_model(self, model: Any) -> Any:
        """With every option that was left open filled in."""
        saved = getattr(model, "decoding", None) or {}
        own: dict[str, Any] = {**USUAL, "bad_endings": BAD_ENDINGS}
        own |= {name: x for name, x in saved.items() if x is not None}
        return replace(self, **{k: x for k, x in own.items() if getattr(self, k, 0) is None})

    def constraints(self, vocabulary: Vocabulary) -> Constraints:
        """The same rules in ids, as the decoding functions take them."""
        options, prefix = self.for_model(None), vocabulary.encode(self.prefix)
        return Constraints(
            max_length=len(prefix) + options.max_length,
            min_length=len(prefix) + 1,
            no_repeat_ngram=options.no_repeat_ngram,
            bad_endings=vocabulary.ids(
                w if w in vocabulary else w.lower() for w in options.bad_endings
            ),
            prefix=prefix,
        )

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
    check_value("n_best", Count, n_best)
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
    rules = {"constraints": options.constraints(vocabulary_of(model))}
    rules["return_attention"] = return_attention
    beams, ranking = max(options.beams, n_best), {"length_penalty": options.length_penalty}
    device, dtype, batches = model.head.weight.device, model.head.weight.dtype, deque[list]()
    collate = partial(collate_inputs, buckets=wants_static_shapes(device))

    def jobs(remaining: Iterator[Example]) -> Iterator[Callable[[], Any]]:
        while batch := list(islice(remaining, options.batch_size)):
            batches.append(batch)
            width = region_width(batch[0].features) and feature_dim_of(model)
            yield partial(collate, batch, width, getattr(model, "triplet_vocabulary", None))

    for given_inputs in prefetched(jobs(iter(examples)), device):
        inputs = map_tensors(lambda x: x.to(dtype) if x.is_floating_point() else x, given_inputs)
        with evaluating(model), autocast(device, options.precision):
            if beams == 1:
                decoded = greedy(model, inputs, **rules)
                lengths = decoded.mask.sum(-1).float() ** options.length_penalty
                decoded = decoded._replace(scores=decoded.scores / lengths)
            else:
                decoded = beam_search(model, inputs, beams, n_best=n_best, **ranking, **rules)
        yield batches.popleft(), decoded
