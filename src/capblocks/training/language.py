"""The settings that follow from the training captions, and the reward that suits their tokens."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from capblocks.data.examples import caption_texts, collate_captions, example_at
from capblocks.errors import InputError
from capblocks.inference.decoding import USUAL
from capblocks.metrics import BAD_ENDINGS
from capblocks.metrics.references import NOTHING
from capblocks.rewards.cider import CiderDReward
from capblocks.text import Vocabulary
from capblocks.text.scripts import suited_tokenizer
from capblocks.text.subwords import Subwords
from capblocks.tokens import EOS
from capblocks.training.corpus import Corpus
from capblocks.training.recipe import Recipe


def as_started(recipe: Recipe, earlier: Mapping[str, Any]) -> Recipe:
    """A resumed run keeps what it chose for the settings that were left to it."""
    left = [name for name in ("min_count", "max_length") if getattr(recipe, name) is None]
    return replace(recipe, **{name: earlier[name] for name in left if name in earlier})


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


def with_decoding(model: Any, recipe: Recipe, corpus: Corpus) -> Recipe:
    """Give the model the decoding that validation, SCST and captioning will share."""
    inherited = (getattr(model, "decoding", None) or {}).get("max_length", 0)
    limit = recipe.max_length or max(corpus.length_limit, inherited)
    # The official tokens are English, and so are the words that can't end them.
    endings = sorted(BAD_ENDINGS) if corpus.vocabulary.tokenizer == "ptb" else corpus.bad_endings
    model.decoding = USUAL | {
        "beams": recipe.beams,
        "max_length": limit,
        "length_penalty": recipe.length_penalty,
        "bad_endings": [word for word in endings if word in corpus.vocabulary],
    }
    return replace(recipe, max_length=limit, min_count=corpus.min_count)


def language_reward(corpus: Corpus) -> nn.Module:
    """CIDEr-D on the tokens that the reported score counts. Ours are those tokens already."""
    if isinstance(corpus.vocabulary.tokenizer, Subwords):
        return _RecutReward(corpus)
    return CiderDReward(corpus.references, EOS)


class _RecutReward(nn.Module):
    """Writes subwords out as text, and cuts that again as the metric does."""

    def __init__(self, corpus: Corpus) -> None:
        super().__init__()
        examples = (example_at(corpus.examples, index) for index in range(len(corpus)))
        texts = [caption_texts(example, corpus.vocabulary) for example in examples]
        split = Vocabulary((), suited_tokenizer(text for each in texts for text in each)).split
        references = [list(map(split, each)) for each in texts]
        self.subwords, self.split = corpus.vocabulary, split
        self.words = Vocabulary.build((words for each in references for words in each), min_count=1)
        self.cider = CiderDReward(self.words.encode_references(references), EOS)

    def forward(self, tokens: Tensor, image_index: Tensor) -> Tensor:
        texts = self.subwords.decode(tokens)
        words = collate_captions(
            self.words.encode_references(map(self.split, row) for row in texts)
        )
        # A caption that was cut off at the limit has no EOS, and mustn't be given one.
        unended = ~(tokens == EOS).any(-1, keepdim=True).cpu() & ((words == EOS).cumsum(-1) > 0)
        return self.cider(torch.where(unended, NOTHING, words).to(tokens.device), image_index)
