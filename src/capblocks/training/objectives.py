"""One training step's work, as modules whose ``forward`` does all of it.

Each takes a batch and returns named scalars: ``loss``; ``count``, the weight of that mean among
the other parts of a batch; and others to log. Wrapping one in ``DistributedDataParallel``
therefore averages every gradient.
"""

from collections.abc import Collection
from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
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
    """Teacher forcing.

    Given ids of ``entities`` or ``interactions``, it adds each :class:`~capblocks.AttentionLoss`,
    per real token, times ``attention_weight``. The model's state must then have a ``balance``.
    """

    def __init__(
        self,
        model: Captioner,
        *,
        label_smoothing: float = 0.0,
        scheduled_sampling: float = 0.0,
        entities: Collection[int] = (),
        interactions: Collection[int] = (),
        attention_weight: float = 1.0,
    ) -> None:
        super().__init__()
        self.model, self.scheduled_sampling = model, scheduled_sampling
        self.cross_entropy = MaskedCrossEntropy(label_smoothing)
        self.attention_loss, self.attention_weight = None, attention_weight
        if entities or interactions:
            words = model.head.out_features
            self.attention_loss = AttentionLoss(words, entities, interactions, reduction="sum")

    def forward(self, inputs: Any, captions: Tensor, image_index: Any = None) -> dict[str, Tensor]:
        trace = None if self.attention_loss is None else lambda state: state.balance
        forced = teacher_force(
            self.model, inputs, captions, scheduled_sampling=self.scheduled_sampling, trace=trace
        )
        hidden, balance = (forced, None) if trace is None else forced
        loss = self.cross_entropy(hidden, captions, head=self.model.head)
        count = (mask := captions != PAD).sum()
        if self.attention_loss is None:
            return {"loss": loss, "count": count}
        entity, interaction = (x / count for x in self.attention_loss(balance, captions, mask))
        return {
            "loss": loss + self.attention_weight * (entity + interaction),
            "count": count,
            "cross-entropy": loss,
            "entity": entity,
            "interaction": interaction,
        }


class EmbeddingObjective(nn.Module):
    """The hinge loss over every real caption and its image, with negatives from all processes."""

    def __init__(self, network: VisualSemanticEmbedding, *, margin: float = 0.2) -> None:
        super().__init__()
        self.network, self.hinge = network, HingeVSELoss(margin, "mean")

    def forward(self, inputs: Any, captions: Tensor, image_index: Tensor) -> dict[str, Tensor]:
        features, mask, _ = Inputs.of(inputs)
        rows, slots = (captions[..., 0] != PAD).nonzero(as_tuple=True)
        images = self.network.embed_images(features, mask)
        texts = self.network.embed_captions(captions[rows, slots][None])[0]
        pairs = images[rows], texts, image_index[rows]
        loss = self.hinge(*map(_from_all_processes, pairs))
        return {"loss": loss, "count": torch.ones_like(loss)}


def _from_all_processes(rows: Tensor) -> Tensor:
    if not dist.is_initialized():
        return rows
    shares: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(shares, rows.detach().cpu())
    # Each process finds the gradient through its own rows. These must add up, but get averaged.
    shares[dist.get_rank()] = rows + (len(shares) - 1) * (rows - rows.detach())
    return torch.cat([share.to(rows.device) for share in shares])


class SelfCriticalObjective(nn.Module):
    """SCST with any reward.

    Args:
        samples: For each image.
        temperature: Of the samples. Below 1 they stay near the captions that decoding will give.
        dropout: False draws the samples in eval mode.
        constraints: As in :class:`~capblocks.Constraints`.
    """

    def __init__(
        self,
        model: Captioner,
        reward: Reward,
        *,
        samples: int = 5,
        baseline: Baseline = "leave-one-out",
        temperature: float = 1.0,
        dropout: bool = True,
        **constraints: Any,
    ) -> None:
        super().__init__()
        self.model, self.reward, self.samples = model, reward, samples
        self.loss, self.constraints = SCSTLoss(baseline), constraints
        self.temperature, self.dropout = temperature, dropout

    def forward(self, inputs: Any, captions: Any, image_index: Tensor) -> dict[str, Tensor]:
        with nullcontext() if self.dropout else evaluating(self.model):
            drawn = sample(
                self.model, inputs, self.samples, temperature=self.temperature, **self.constraints
            )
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
            "count": drawn.mask.sum(),
            **{name: term[:, : self.samples].float().mean() for name, term in terms.items()},
            "baseline": baselines.float().mean(),
            "advantage": (rewards - baselines).float().mean(),
        }
