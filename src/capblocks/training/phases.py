"""Cross-entropy, then the embedding network, then self-critical training."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from capblocks.blocks.embedding_network import VisualSemanticEmbedding, write_network
from capblocks.data.prefetch import wants_static_shapes
from capblocks.inference import Decoding
from capblocks.inference.batches import BatchDecoder
from capblocks.models.base import save_captioner
from capblocks.rewards.embedding import EmbeddingReward
from capblocks.rewards.multi_modal import MultiModalReward
from capblocks.rewards.protocol import Reward
from capblocks.training.corpus import Corpus
from capblocks.training.loop import Loop
from capblocks.training.objectives import (
    CrossEntropyObjective,
    EmbeddingObjective,
    SelfCriticalObjective,
)
from capblocks.training.plan import Phase
from capblocks.training.recipe import Recipe
from capblocks.training.rewards import language_reward
from capblocks.training.run import is_version_1
from capblocks.training.validation import (
    caption_scores,
    check_above_chance,
    embed_images,
    pooled_features,
    recalls,
)


@dataclass
class Phases:
    """Assembles a recipe's objectives, and hands each in turn to the loop."""

    loop: Loop
    recipe: Recipe
    model: Any
    corpus: Corpus
    val: Corpus | None
    word_classes: dict[str, Any]
    optimizer: Any
    reward: Reward | None

    def __call__(self) -> None:
        loop, names = self.loop, self.recipe.phases()
        if "xe" in names:
            self._cross_entropy()
        if "scst" not in names or loop.is_stopped:
            return
        if "xe" in names and not loop.run.epochs_of("scst"):
            # To compare with, or to start another reward from.
            loop.run.keep("xe-model", self.model, save_captioner)
        reward = language_reward(self.corpus) if self.reward is None else self.reward
        if "embedding" in names:
            vision, recipe = self._vision_reward(), self.recipe
            reward = MultiModalReward(reward, vision, recipe.alpha, standardize=recipe.standardize)
        if not loop.is_stopped:
            self._self_critical(reward)

    def _cross_entropy(self) -> None:
        recipe = self.recipe
        chance = torch.zeros((), device=self.loop.team.device)
        objective = CrossEntropyObjective(
            self.model,
            label_smoothing=recipe.label_smoothing,
            scheduled_sampling=chance if recipe.scheduled_sampling else 0.0,
            attention_weight=recipe.attention_weight,
            **self.word_classes,
        )
        rise = recipe.scheduled_sampling / max(1, recipe.xe_epochs - 1)
        # A batch takes as many steps as its longest caption, so the long ones go together.
        self._fit_captioner(
            "xe",
            objective,
            begin_epoch=lambda epoch: chance.fill_(rise * epoch),
            buckets=None if is_version_1(self.loop.run.identity) else self.corpus.length_buckets(),
        )

    def _self_critical(self, reward: Reward) -> None:
        recipe = self.recipe
        objective = SelfCriticalObjective(
            self.model,
            reward,
            samples=recipe.samples,
            baseline=recipe.baseline,
            temperature=recipe.temperature,
            dropout=recipe.scst_dropout,
            **self._decoding().constraints(self.corpus.vocabulary),
        )
        follows = recipe.xe_epochs and recipe.xe_rate
        scale = recipe.scst_rate / recipe.xe_rate if follows else 1.0
        self._fit_captioner("scst", objective, own_rate_scale=scale)

    def _vision_reward(self) -> EmbeddingReward:
        loop, corpus, val, dim = self.loop, self.corpus, self.val, self.recipe.embedding_dim
        loop.reseed("embedding network")
        width: Any = corpus.feature_dim
        network = VisualSemanticEmbedding(
            len(corpus.vocabulary), width, dim, word_dim=min(300, dim), dropout=0.1
        )
        network.standardize_like(pooled := pooled_features(corpus, len(corpus)))
        share = -(-self.recipe.embedding_batch_size // loop.team.size)
        most_pairs = sum(sorted(map(len, corpus.references))[-share:])
        self._fit(
            "embedding",
            EmbeddingObjective(network, most_pairs=most_pairs),
            {"whole": True},  # the hinge loss needs all of the batch's negatives at once
            module=network,
            saved_as="embedding",
            save=write_network,
            validate=None if val is None else partial(recalls, corpus=val),
        )
        if not (loop.run.has_begun("scst") or loop.is_stopped):
            loop.team.on_main(lambda: check_above_chance(network, corpus, val))
        return EmbeddingReward(network, embed_images(network, pooled))

    def _decoding(self) -> Decoding:
        return Decoding(precision=self.recipe.precision).for_model(self.model)

    def _fit_captioner(self, name: str, objective: nn.Module, **options: Any) -> None:
        if self.val is not None:
            how: dict[str, Any] = {"decoding": self._decoding(), "team": self.loop.team}
            how["decode"] = BatchDecoder()  # whose graphs serve every epoch
            options["validate"] = partial(caption_scores, examples=self.val.examples, **how)
        self._fit(
            name,
            objective,
            {"region_dropout": self.recipe.region_dropout, "with_captions": name == "xe"},
            module=self.model,
            passes=self.recipe.accumulate,
            optimizer=self.optimizer,
            save=save_captioner,
            **options,
        )

    def _fit(self, name: str, objective: nn.Module, reading: dict, **options: Any) -> None:
        buckets = wants_static_shapes(self.loop.team.device)
        options |= self.recipe.sizes(name) | {"rate_name": f"{name}_rate"}
        read = partial(self.corpus.read, buckets=buckets, **reading)
        self.loop.fit(
            Phase(name=name, objective=objective, items=len(self.corpus), read=read, **options)
        )
