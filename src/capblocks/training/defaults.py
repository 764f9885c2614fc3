"""The settings that follow from the training data, unless the user has chosen them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from capblocks.errors import InputError
from capblocks.metrics import BAD_ENDINGS
from capblocks.text import Vocabulary
from capblocks.training.corpus import Corpus
from capblocks.training.recipe import Recipe
from capblocks.training.run import is_version_1

_FEWEST_STEPS = 100  # to learn anything in, or to judge that learning has stopped


def as_started(earlier: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a resumed run chose from its data, or took from an older preset."""
    names = ["min_count", "max_length", *["samples"] * is_version_1(earlier)]
    return {name: earlier[name] for name in names if name in earlier}


def as_version_1_built(name: str | None, preset: str) -> dict[str, Any]:
    """The model options that undo what the papers' presets have since taken from the papers."""
    printed: dict[Any, dict[str, Any]] = {
        "scene-graph-aoa": {"as_printed": False},
        "context-aware": {"adapter_tanh": True, "dropout": 0.4, "query_dropout": 0.0},
    }
    return printed.get(name, {}) if preset.startswith("paper") else {}


def enough_epochs(recipe: Recipe, corpus: Corpus, may_change: set[str]) -> Recipe:
    """An epoch of a few images is a step or two, so it takes more of them."""
    epochs = -(-_FEWEST_STEPS // corpus.steps(recipe.xe_batch_size))
    raised: dict[str, Any] = {name: max(getattr(recipe, name), epochs) for name in may_change}
    return replace(recipe, **raised)


def starting_vocabulary(known: Vocabulary | None, tokenizer: Any, grows: bool) -> Vocabulary:
    """The words that the model has already, if any, with the tokenizer that the run will use."""
    if known is None:
        return Vocabulary((), tokenizer or "unicode")
    if grows and known.tokenizer == "ptb" and tokenizer in (None, "unicode"):
        return Vocabulary(known.words)  # the same tokens, and those of other scripts too
    # The official tokens are among the default's, so a vocabulary for either can serve as them.
    if tokenizer == "ptb" and known.tokenizer == "unicode":
        return Vocabulary(known.words, "ptb")
    if (
        tokenizer is not None
        and Vocabulary((), tokenizer).to_dict()["tokenizer"] != known.to_dict()["tokenizer"]
    ):
        raise InputError(
            "the model's vocabulary has another tokenizer; leave the tokenizer unnamed"
        )
    return known


def with_decoding(model: Any, recipe: Recipe, corpus: Corpus, is_old: bool) -> Recipe:
    """Give the model the decoding that validation, SCST and captioning will share."""
    inherited = (getattr(model, "decoding", None) or {}).get("max_length", 0)
    given = recipe.decoding
    decoding = replace(given, max_length=given.max_length or max(corpus.length_limit, inherited))
    endings = sorted(BAD_ENDINGS) if is_old else corpus.bad_endings
    model.decoding = decoding.saved()
    if given.bad_endings is None:
        model.decoding["bad_endings"] = [word for word in endings if word in corpus.vocabulary]
    return replace(recipe, decoding=decoding, min_count=corpus.min_count)
