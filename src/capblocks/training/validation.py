"""The scores by which each phase picks its best epoch."""

from typing import Any

import torch
from torch import Tensor

from capblocks.blocks.embedding_network import VisualSemanticEmbedding
from capblocks.data.examples import Examples, caption_texts, example_at
from capblocks.decoding.modes import evaluating
from capblocks.inference import Decoding, generate
from capblocks.metrics import score
from capblocks.tokens import PAD
from capblocks.training.corpus import Corpus
from capblocks.training.team import Team

_BATCH_SIZE = 128


def caption_scores(
    model: Any, examples: Examples, decoding: Decoding, team: Team
) -> dict[str, float]:
    """Each process captions its own share, with no image repeated to even the shares out."""
    share = range(team.rank, len(examples), team.size)
    found = generate(model, (example_at(examples, n)._replace(id=n) for n in share), decoding)
    captions = dict(sorted(team.gather(list(found))))
    references = {n: caption_texts(example_at(examples, n), model.vocabulary) for n in captions}
    scores = score(references, captions)
    return {name: scores[name] for name in ("CIDEr-D", "BLEU-4")}


@torch.no_grad()
def embed_images(network: VisualSemanticEmbedding, corpus: Corpus) -> Tensor:
    device = network.embedding.weight.device
    with evaluating(network):
        return torch.cat(
            [
                network.embed_images(features.to(device), None if mask is None else mask.to(device))
                for (features, mask, _), *_ in corpus.batches(_BATCH_SIZE)
            ]
        )


@torch.no_grad()
def recalls(network: VisualSemanticEmbedding, corpus: Corpus) -> dict[str, float]:
    """How often a caption's own image is among the k that the network finds closest to it."""
    images, ranks = embed_images(network, corpus), []
    with evaluating(network):
        for batch in corpus.batches(_BATCH_SIZE):
            captions, own = batch.captions.to(images.device), batch.image_index.to(images.device)
            scores = network.embed_captions(captions) @ images.T
            # A tie counts against the caption, so that a collapsed network can't score well.
            rank = (scores >= scores.take_along_dim(own[:, None, None], 2)).sum(-1)
            ranks.append(rank[captions[..., 0] != PAD])
    return {f"recall@{k}": float((torch.cat(ranks) <= k).float().mean()) for k in (1, 5, 10)}
