"""The options of decoding as users give them, in words where the decoders take ids."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import regex
from pydantic import Field

from capblocks.decoding.beam import check_length_penalty
from capblocks.hardware import Precision
from capblocks.metrics import BAD_ENDINGS
from capblocks.settings import check_fields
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

    def constraints(self, vocabulary: Vocabulary) -> dict[str, Any]:
        """The same rules in ids, as fields of :class:`~capblocks.Constraints`."""
        options, prefix = self.for_model(None), vocabulary.encode(self.prefix)
        endings = (w if w in vocabulary else w.lower() for w in options.bad_endings)
        return {
            "max_length": len(prefix) + options.max_length,
            "min_length": len(prefix) + 1,
            "no_repeat_ngram": options.no_repeat_ngram,
            "bad_endings": vocabulary.ids(endings),
            "prefix": prefix,
        }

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
