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
from capblocks.inputs import Inputs
from capblocks.losses.attention import AttentionLoss
from capblocks.losses.cross_entropy import MaskedCrossEntropy
from capblocks.losses.hinge import HingeVSELoss
from capblocks.losses.scst import Baseline, SCSTLoss
from capblocks.ops.shapes import check_shape
from capblocks.rewards.protocol import Reward
from capblocks.tokens import PAD
from capblocks.tuned import reads_values, recurrence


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
        scheduled_sampling: float | Tensor = 0.0,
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
    """The hinge loss over every real caption and its image, with negatives from all processes.

    Args:
        most_pairs: A bound on the captions in one process's batch. Several GPUs then needn't ask
            each other how many they have.
    """

    def __init__(
        self,
        network: VisualSemanticEmbedding,
        *,
        margin: float = 0.2,
        most_pairs: int | None = None,
    ) -> None:
        super().__init__()
        self.network, self.most_pairs = network, most_pairs
        self.hinge = HingeVSELoss(margin, "mean")

    def forward(self, inputs: Any, captions: Tensor, image_index: Tensor) -> dict[str, Tensor]:
        features, mask, _ = Inputs.of(inputs)
        real = (captions[..., 0] != PAD).flatten()
        places = torch.arange(self._room(real), device=real.device)
        # The real captions come first, and whatever fills the remaining room is masked.
        slots = real.int().argsort(descending=True, stable=True)[places % len(real)]
        rows = slots // captions.shape[1]
        images = self.network.embed_images(features, mask)[rows]
        texts = self.network.embed_captions(captions.flatten(0, 1)[slots][None])[0]
        ids = image_index[rows].where(places < real.sum(), -1)
        images, texts, ids = map(_from_all_processes, (images, texts, ids))
        loss = self.hinge(images, texts, ids, ids >= 0)
        return {"loss": loss, "count": torch.ones_like(loss)}

    def _room(self, real: Tensor) -> int:
        """The pairs that each process brings, which must be as many for all of them."""
        if not reads_values(real) and (self.most_pairs or not dist.is_initialized()):
            return self.most_pairs or len(real)
        most = real.sum()
        if dist.is_initialized():
            dist.all_reduce(most, dist.ReduceOp.MAX)
        return int(most)


def _from_all_processes(rows: Tensor) -> Tensor:
    if not dist.is_initialized():
        return rows
    shares = [torch.empty_like(rows) for _ in range(dist.get_world_size())]
    dist.all_gather(shares, rows.detach())
    # Each process finds the gradient through its own rows. These must add up, but get averaged.
    shares[dist.get_rank()] = rows + (len(shares) - 1) * (rows - rows.detach())
    return torch.cat(shares)


class SelfCriticalObjective(nn.Module):
    """SCST with any reward. If it has ``terms``, like a multi-modal one, each of them is logged.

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
        with recurrence(inputs):  # so that both passes use the same prepared weights
            with nullcontext() if self.dropout else evaluating(self.model):
                drawn = sample(
                    self.model,
                    inputs,
                    self.samples,
                    temperature=self.temperature,
                    **self.constraints,
                )
            tokens = drawn.tokens
            if self.loss.baseline == "greedy":
                with evaluating(self.model):
                    best = greedy(self.model, inputs, **self.constraints)
                tokens = torch.cat([tokens, best.tokens], 1)
        terms = reward_terms(self.reward, tokens, image_index)
        rewards = terms["reward"][:, : self.samples]
        greedy_rewards = terms["reward"][:, -1] if self.loss.baseline == "greedy" else None
        baselines = self.loss.baselines(rewards, greedy_rewards)
        return {
            "loss": self.loss(drawn.log_probs, rewards, greedy_rewards, mask=drawn.mask),
            "count": drawn.mask.sum(),
            **{name: term[:, : self.samples].mean() for name, term in terms.items()},
            "baseline": baselines.mean(),
            "advantage": (rewards - baselines).mean(),
        }


@torch.no_grad()
def reward_terms(reward: Any, tokens: Tensor, image_index: Tensor) -> dict[str, Tensor]:
    """The reward, and any terms that it names beside their ``total``."""
    with evaluating(reward):
        if callable(getattr(reward, "terms", None)):
            found = reward.terms(tokens, image_index)
            terms = dict(found._asdict() if isinstance(found, tuple) else found)  # type: ignore[attr-defined]
        else:
            terms = {"total": reward(tokens, image_index)}
    terms = {"reward": terms.pop("total"), **terms}
    for name, term in terms.items():
        terms[name] = torch.as_tensor(term, dtype=torch.float32, device=tokens.device)
        check_shape(name, terms[name], *tokens.shape[:2])
    return terms
