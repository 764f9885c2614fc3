"""Cross-entropy, then the embedding network, then self-critical training."""

from functools import partial
from typing import Any

from capblocks.blocks.embedding_network import VisualSemanticEmbedding
from capblocks.rewards.cider import CiderDReward
from capblocks.rewards.embedding import EmbeddingReward
from capblocks.rewards.multi_modal import MultiModalReward
from capblocks.rewards.protocol import Reward
from capblocks.tokens import EOS
from capblocks.training.corpus import Corpus
from capblocks.training.loop import Loop
from capblocks.training.objectives import (
    CrossEntropyObjective,
    EmbeddingObjective,
    SelfCriticalObjective,
)
from capblocks.training.validation import caption_scores, embed_images, recalls


def run_phases(loop: Loop, cross_entropy: CrossEntropyObjective, val: Corpus | None) -> None:
    recipe, corpus = loop.recipe, loop.corpus
    model: Any = cross_entropy.model
    decoding = recipe.decoding()
    validate = None
    if val is not None:
        validate = partial(caption_scores, examples=val.examples, decoding=decoding, team=loop.team)
    if recipe.xe_epochs:
        loop.fit(recipe.phase("xe"), cross_entropy, model, "model", validate)
    if not recipe.scst_epochs:
        return
    if recipe.xe_epochs and not loop.run.epochs_of("scst"):
        loop.run.keep("xe-model", model)  # to compare with, or to start another reward from
    reward: Reward = CiderDReward(corpus.references, EOS)
    if recipe.reward == "multi-modal":
        reward = MultiModalReward(reward, _vision_reward(loop, val), recipe.alpha)
    self_critical = SelfCriticalObjective(
        model,
        reward,
        samples=recipe.samples,
        baseline=recipe.baseline,
        temperature=recipe.temperature,
        dropout=recipe.scst_dropout,
        **decoding.constraints(corpus.vocabulary),
    )
    loop.fit(recipe.phase("scst"), self_critical, model, "model", validate)


def _vision_reward(loop: Loop, val: Corpus | None) -> EmbeddingReward:
    recipe, corpus = loop.recipe, loop.corpus
    loop.reseed("embedding network")
    dim = recipe.embedding_dim
    network = VisualSemanticEmbedding(
        len(corpus.vocabulary), corpus.feature_dim, dim, word_dim=min(300, dim), dropout=0.1
    )
    validate = None if val is None else partial(recalls, corpus=val)
    loop.fit(recipe.phase("embedding"), EmbeddingObjective(network), network, "embedding", validate)
    loop.reseed("image embeddings")
    return EmbeddingReward(network, embed_images(network, corpus))
