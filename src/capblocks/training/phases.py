"""Cross-entropy, then the embedding network, then self-critical training."""

from functools import partial
from typing import Any

from capblocks.blocks.embedding_network import VisualSemanticEmbedding
from capblocks.inference import Decoding
from capblocks.rewards.embedding import EmbeddingReward
from capblocks.rewards.multi_modal import MultiModalReward
from capblocks.rewards.protocol import Reward
from capblocks.training.corpus import Corpus
from capblocks.training.language_reward import language_reward
from capblocks.training.loop import Loop
from capblocks.training.objectives import (
    CrossEntropyObjective,
    EmbeddingObjective,
    SelfCriticalObjective,
)
from capblocks.training.recipe import Phase
from capblocks.training.validation import (
    caption_scores,
    check_above_chance,
    embed_images,
    pooled_features,
    recalls,
)


def run_phases(loop: Loop, cross_entropy: CrossEntropyObjective, val: Corpus | None) -> None:
    recipe, corpus = loop.recipe, loop.corpus
    model: Any = cross_entropy.model
    decoding = Decoding(precision=recipe.precision).for_model(model)
    validate = None
    if val is not None:
        validate = partial(caption_scores, examples=val.examples, decoding=decoding, team=loop.team)
    phases = recipe.phases()
    if "xe" in phases:
        loop.fit(phases["xe"], cross_entropy, model, "model", validate)
    if "scst" not in phases:
        return
    if "xe" in phases and not loop.run.epochs_of("scst"):
        loop.run.keep("xe-model", model)  # to compare with, or to start another reward from
    reward: Reward = language_reward(corpus)
    if "embedding" in phases:
        reward = MultiModalReward(
            reward, _vision_reward(loop, phases["embedding"], val), recipe.alpha
        )
    self_critical = SelfCriticalObjective(
        model,
        reward,
        samples=recipe.samples,
        baseline=recipe.baseline,
        temperature=recipe.temperature,
        dropout=recipe.scst_dropout,
        **decoding.constraints(corpus.vocabulary),
    )
    loop.fit(phases["scst"], self_critical, model, "model", validate)


def _vision_reward(loop: Loop, phase: Phase, val: Corpus | None) -> EmbeddingReward:
    recipe, corpus = loop.recipe, loop.corpus
    loop.reseed("embedding network")
    dim = recipe.embedding_dim
    network = VisualSemanticEmbedding(
        len(corpus.vocabulary), corpus.feature_dim, dim, word_dim=min(300, dim), dropout=0.1
    )
    network.standardize_like(pooled := pooled_features(corpus, len(corpus)))
    validate = None if val is None else partial(recalls, corpus=val)
    loop.fit(phase, EmbeddingObjective(network), network, "embedding", validate)
    if not loop.run.has_begun("scst"):
        loop.team.on_main(lambda: check_above_chance(network, corpus, val))
    return EmbeddingReward(network, embed_images(network, pooled))
