"""The rewards of a run: CIDEr-D for whichever tokens a model writes, and the user's own."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from capblocks.data.examples import caption_texts, example_at
from capblocks.data.photo_folder import photos_of_examples
from capblocks.errors import InputError
from capblocks.metrics import CiderD
from capblocks.rewards.cider import CiderDReward
from capblocks.rewards.multi_modal import MultiModalReward
from capblocks.rewards.protocol import Reward
from capblocks.rewards.text import TextReward
from capblocks.settings import check_names
from capblocks.text.subwords import Subwords
from capblocks.tokens import EOS
from capblocks.training.corpus import Corpus
from capblocks.training.identity import steady
from capblocks.training.objectives import reward_terms


def language_reward(corpus: Corpus) -> Reward:
    """CIDEr-D on the tokens that the reported score counts. Ours are those tokens already."""
    if isinstance(corpus.vocabulary.tokenizer, Subwords):
        texts = _references(corpus)
        return TextReward(CiderD(texts, count_endings=True), texts, corpus.vocabulary.decode)
    return CiderDReward(corpus.references, EOS)


def for_tokens(reward: Any, corpus: Corpus, photos: Any) -> Any:
    """The same reward, with each text scorer in it given the training images' targets."""
    if isinstance(reward, MultiModalReward):
        language, vision = (for_tokens(x, corpus, photos) for x in (reward.language, reward.vision))
        if (language, vision) == (reward.language, reward.vision):
            return reward
        return MultiModalReward(language, vision, reward.alpha, standardize=reward.standardize)
    if (needs := getattr(reward, "compares_with", None)) is None:
        return reward
    check_names([needs], ["references", "photos"], "compares_with")
    targets = _references(corpus) if needs == "references" else _photos(corpus, photos)
    return TextReward(reward, targets, corpus.vocabulary.decode)


def _references(corpus: Corpus) -> list[list[str]]:
    examples = (example_at(corpus.examples, index) for index in range(len(corpus)))
    return [caption_texts(example, corpus.vocabulary) for example in examples]


def _photos(corpus: Corpus, photos: Any) -> Any:
    if photos is None:
        raise InputError("this reward looks at the training photos; say where they are (--photos)")
    if isinstance(photos, str | Path):
        return [photo for _, photo in photos_of_examples(corpus.examples, photos)]
    if len(photos) != len(corpus):
        raise InputError(f"there are {len(corpus):,} training images and {len(photos):,} photos")
    return photos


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
    terms = partial(reward_terms, reward, tokens, index.to(device))
    scores = steady(lambda: [term.tolist() for term in terms().values()])
    was = earlier.get("reward's first scores")
    # Devices round differently, and a reward that draws its own random numbers has only its name.
    if not (was and scores) or (
        np.shape(was) == np.shape(scores) and np.allclose(was, scores, 1e-3, 1e-5)
    ):
        scores = was if earlier else scores
    name = getattr(reward, "__name__", type(reward).__name__)
    return {"reward": f"your own {name}", "reward's first scores": scores}
