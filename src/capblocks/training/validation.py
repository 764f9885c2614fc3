"""The scores by which each phase picks its best epoch."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from capblocks.blocks.embedding_network import VisualSemanticEmbedding
from capblocks.data.examples import Example, Examples, caption_texts, example_at
from capblocks.decoding.modes import evaluating
from capblocks.errors import InputError
from capblocks.inference import Decoding
from capblocks.inference.batches import BatchDecoder
from capblocks.metrics import score
from capblocks.ops.masked import masked_mean
from capblocks.tokens import PAD
from capblocks.training.corpus import Corpus
from capblocks.training.team import Team

_BATCH_SIZE = 128
_FEWEST_TO_JUDGE_BY, _MOST_TO_JUDGE_BY, _STANDARD_ERRORS = 16, 1000, 3


def caption_scores(
    model: Any, examples: Examples, decoding: Decoding, team: Team, decode: BatchDecoder
) -> dict[str, float]:
    """Each process captions its own share, with no image repeated to even the shares out."""
    texts = {}

    def share() -> Iterator[Example]:
        for n in range(team.rank, len(examples), team.size):
            example = example_at(examples, n)
            texts[n] = caption_texts(example, model.vocabulary)
            yield example._replace(id=n)

    own = [(n, caption, texts[n]) for n, caption in decode.captions(model, share(), decoding)]
    found = sorted(team.gather(own))
    references, captions = {n: x for n, _, x in found}, {n: x for n, x, _ in found}
    scores = score(references, captions, tokenizer=model.vocabulary.score_tokenizer)
    return {name: scores[name] for name in ("CIDEr-D", "BLEU-4")}


def pooled_features(corpus: Corpus, count: int) -> Tensor:
    """The mean region of each of the first images, ``[count, feature_dim]``."""
    pooled = torch.empty(count, corpus.feature_dim or 0)
    for (features, mask, _), _, images in corpus.batches(_BATCH_SIZE, count):
        pooled[images] = masked_mean(features, mask)
    return pooled


@torch.no_grad()
def embed_images(network: VisualSemanticEmbedding, pooled: Tensor) -> Tensor:
    parts, device = pooled[:, None].split(_BATCH_SIZE), network.embedding.weight.device
    with evaluating(network):
        return torch.cat([network.embed_images(part.to(device)) for part in parts])


def recalls(network: VisualSemanticEmbedding, corpus: Corpus) -> dict[str, float]:
    """How often a caption's own image is among the k that the network finds closest to it."""
    ranks = _ranks(network, corpus, len(corpus))
    return {f"recall@{k}": float((ranks <= k).float().mean()) for k in (1, 5, 10)}


def check_above_chance(network: VisualSemanticEmbedding, train: Corpus, val: Corpus | None) -> None:
    """Refuse a network whose captions can't be shown to prefer their own images."""
    corpus = val if val is not None and len(val) >= _FEWEST_TO_JUDGE_BY else train
    if (images := min(len(corpus), _MOST_TO_JUDGE_BY)) < _FEWEST_TO_JUDGE_BY:
        return
    wins = 1 - float((_ranks(network, corpus, images).float().mean() - 1) / (images - 1))
    # By chance, an image's share of wins is uniform, with a variance of 1/12.
    if not wins > 0.5 + _STANDARD_ERRORS / (12 * images) ** 0.5:
        raise InputError(
            f"the embedding network is no better than chance: a caption prefers its own image to "
            f"another {wins:.0%} of the time, so its reward would be noise. In a new folder, raise "
            "embedding_epochs or choose --reward cider; --start-from keeps this run's model"
        )


@torch.no_grad()
def _ranks(network: VisualSemanticEmbedding, corpus: Corpus, count: int) -> Tensor:
    """For each caption of the first ``count`` images, its own image's place among them, from 1."""
    images, ranks = embed_images(network, pooled_features(corpus, count)), []
    with evaluating(network):
        for batch in corpus.batches(_BATCH_SIZE, count):
            captions, own = batch.captions.to(images.device), batch.image_index.to(images.device)
            scores = network.embed_captions(captions) @ images.T
            # A tie counts against the caption, so that a collapsed network can't score well.
            rank = (scores >= scores.take_along_dim(own[:, None, None], 2)).sum(-1)
            ranks.append(rank[captions[..., 0] != PAD])
    return torch.cat(ranks)
