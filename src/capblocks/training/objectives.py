"""One training step's work, as modules whose ``forward`` does all of it.

Each takes a batch and returns named scalars: ``loss``, and others to log. Wrapping one in
``DistributedDataParallel`` therefore averages every gradient.
"""

from typing import Any

import torch
from torch import Tensor, nn

from capblocks.blocks.embedding_network import VisualSemanticEmbedding
from capblocks.decoding.modes import evaluating
from capblocks.decoding.protocol import Captioner
from capblocks.decoding.stepwise import greedy, sample
from capblocks.decoding.teacher_forcing import teacher_force
from capblocks.losses.attention import AttentionLoss
from capblocks.losses.cross_entropy import MaskedCrossEntropy
from capblocks.losses.hinge import HingeVSELoss
from capblocks.losses.scst import Baseline, SCSTLoss
from capblocks.models import Inputs
from capblocks.rewards.multi_modal import MultiModalReward
from capblocks.rewards.protocol import Reward
from capblocks.tokens import PAD


class CrossEntropyObjective(nn.Module):
    """Teacher forcing. The attention losses need a model whose state has a ``balance``."""

    def __init__(
        self,
        model: Captioner,
        *,
        label_smoothing: float = 0.0,
        scheduled_sampling: float = 0.0,
        attention_loss: AttentionLoss | None = None,
        attention_weight: float = 1.0,
    ) -> None:
        super().__init__()
        self.model, self.scheduled_sampling = model, scheduled_sampling
        self.cross_entropy = MaskedCrossEntropy(label_smoothing)
        self.attention_loss, self.attention_weight = attention_loss, attention_weight

    def forward(self, inputs: Any, captions: Tensor, image_index: Any = None) -> dict[str, Tensor]:
        trace = None if self.attention_loss is None else lambda state: state.balance
        forced = teacher_force(
            self.model, inputs, captions, scheduled_sampling=self.scheduled_sampling, trace=trace
        )
        hidden, balance = (forced, None) if trace is None else forced
        loss = self.cross_entropy(hidden, captions, head=self.model.head)
        if self.attention_loss is None:
            return {"loss": loss}
        entity, interaction = self.attention_loss(balance, captions, captions != PAD)
        total = loss + self.attention_weight * (entity + interaction)
        return {"loss": total, "cross-entropy": loss, "entity": entity, "interaction": interaction}


class EmbeddingObjective(nn.Module):
    """The hinge loss over every real caption of the batch and its image."""

    def __init__(self, network: VisualSemanticEmbedding, *, margin: float = 0.2) -> None:
        super().__init__()
        self.network, self.hinge = network, HingeVSELoss(margin, "mean")

    def forward(self, inputs: Any, captions: Tensor, image_index: Tensor) -> dict[str, Tensor]:
        features, mask, _ = Inputs.of(inputs)
        images, texts = self.network(features, captions, mask)
        rows, slots = (captions[..., 0] != PAD).nonzero(as_tuple=True)
        return {"loss": self.hinge(images[rows], texts[rows, slots], image_index[rows])}


class SelfCriticalObjective(nn.Module):
    """SCST with any reward. Further options are :class:`~capblocks.Constraints`."""

    def __init__(
        self,
        model: Captioner,
        reward: Reward,
        *,
        samples: int = 5,
        baseline: Baseline = "leave-one-out",
        **constraints: Any,
    ) -> None:
        super().__init__()
        self.model, self.reward, self.samples = model, reward, samples
        self.loss, self.constraints = SCSTLoss(baseline), constraints

    def forward(self, inputs: Any, captions: Any, image_index: Tensor) -> dict[str, Tensor]:
        drawn = sample(self.model, inputs, self.samples, **self.constraints)
        tokens = drawn.tokens
        if self.loss.baseline == "greedy":
            with evaluating(self.model):
                tokens = torch.cat(
                    [tokens, greedy(self.model, inputs, **self.constraints).tokens], 1
                )
        with torch.no_grad():
            if isinstance(self.reward, MultiModalReward):
                total, language, vision = self.reward.terms(tokens, image_index)
                terms = {"reward": total, "language": language, "vision": vision}
            else:
                terms = {"reward": self.reward(tokens, image_index)}
        rewards = terms["reward"][:, : self.samples]
        greedy_rewards = terms["reward"][:, -1] if self.loss.baseline == "greedy" else None
        baselines = self.loss.baselines(rewards, greedy_rewards)
        return {
            "loss": self.loss(drawn.log_probs, rewards, greedy_rewards, mask=drawn.mask),
            **{name: term[:, : self.samples].float().mean() for name, term in terms.items()},
            "baseline": baselines.float().mean(),
            "advantage": (rewards - baselines).float().mean(),
        }
