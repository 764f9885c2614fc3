"""The rewards of a run: CIDEr-D for whichever tokens a model writes, and the user's own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from capblocks.data.examples import caption_texts, collate_captions, example_at
from capblocks.errors import InputError
from capblocks.metrics.references import NOTHING
from capblocks.rewards.cider import CiderDReward
from capblocks.text import Vocabulary
from capblocks.text.scripts import named_tokenizer, suited_tokenizer
from capblocks.text.subwords import Subwords
from capblocks.tokens import EOS
from capblocks.training.corpus import Corpus
from capblocks.training.identity import steady
from capblocks.training.objectives import reward_terms


def language_reward(corpus: Corpus) -> nn.Module:
    """CIDEr-D on the tokens that the reported score counts. Ours are those tokens already."""
    if isinstance(corpus.vocabulary.tokenizer, Subwords):
        return _RecutReward(corpus)
    return CiderDReward(corpus.references, EOS)


def reward_identity(
    reward: Any, corpus: Corpus, device: torch.device, earlier: Mapping[str, Any]
) -> dict[str, Any]:
    """A reward is known by its name, and by what it gives a few captions of the first images.

    Trying it now also finds a faulty one before cross-entropy has taken its hours.
    """
    if not callable(reward):
        raise InputError(f"a reward must be a function of tokens and image_index, got {reward!r}")
    _, captions, index = corpus.batch(range(min(4, len(corpus))))
    tokens = torch.stack([captions[:, 0], captions[:, 0].roll(1, 0)], 1).to(device)
    if isinstance(reward, nn.Module):
        reward.to(device)
    scores = steady(lambda: reward_terms(reward, tokens, index.to(device))["reward"].tolist())
    was = earlier.get("reward's first scores")
    # Devices round differently, and a reward that draws its own random numbers has only its name.
    if not (was and scores) or (
        np.shape(was) == np.shape(scores) and np.allclose(was, scores, 1e-3, 1e-5)
    ):
        scores = was if earlier else scores
    name = getattr(reward, "__name__", type(reward).__name__)
    return {"reward": f"your own {name}", "reward's first scores": scores}


class _RecutReward(nn.Module):
    """Writes subwords out as text, and cuts that again as the metric does."""

    def __init__(self, corpus: Corpus) -> None:
        super().__init__()
        examples = (example_at(corpus.examples, index) for index in range(len(corpus)))
        texts = [caption_texts(example, corpus.vocabulary) for example in examples]
        split = named_tokenizer(suited_tokenizer(text for each in texts for text in each))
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
