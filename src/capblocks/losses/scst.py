"""Self-critical sequence training (Rennie et al., 2017)."""

from typing import Literal

from torch import Tensor, nn

from capblocks.losses.reduction import Reduction, check_reduction, reduce
from capblocks.ops.masked import wide_dtype
from capblocks.ops.shapes import check_mask, check_shape

Baseline = Literal["greedy", "leave-one-out"]


class SCSTLoss(nn.Module):
    r"""REINFORCE with a baseline: raises the probability of samples that beat it.

    .. math::
        L = -\big(r(w^s) - b\big) \sum_t \log p(w^s_t), \quad
        \frac{\partial L}{\partial s_t} = \big(r(w^s) - b\big)\big(p_t - 1_{w^s_t}\big)

    Args:
        baseline: ``"greedy"``: :math:`b` is the reward of the image's test-time caption, which you
            pass in. ``"leave-one-out"``: it is the mean reward of the image's other samples.
        reduction: ``"mean"`` is per real token; ``"sum"`` gives the gradient above.

    Shapes:
        log_probs ``[B, G, T]`` of the sampled tokens, rewards ``[B, G]``, greedy_rewards ``[B]`` or
        ``[B, 1]``, mask ``[B, G, T]``, True through each first EOS -> a scalar

    Example:
        >>> import torch
        >>> log_probs, rewards = torch.tensor([[[-1.0], [-2.0]]]), torch.tensor([[1.0, 0.0]])
        >>> SCSTLoss("leave-one-out", reduction="sum")(log_probs, rewards)
        tensor(-1.)
    """

    def __init__(self, baseline: Baseline = "greedy", reduction: Reduction = "mean") -> None:
        super().__init__()
        if baseline not in ("greedy", "leave-one-out"):
            raise ValueError(f"baseline must be 'greedy' or 'leave-one-out', got {baseline!r}")
        self.baseline, self.reduction = baseline, check_reduction(reduction)

    def baselines(self, rewards: Tensor, greedy_rewards: Tensor | None = None) -> Tensor:
        """Each sample's :math:`b`: ``[B, G]``."""
        check_shape("rewards", rewards, "B", "G")
        images, samples = rewards.shape
        if (greedy_rewards is None) == (self.baseline == "greedy"):
            raise ValueError("pass greedy_rewards with the greedy baseline, and only with it")
        if greedy_rewards is not None:
            greedy_rewards = greedy_rewards[:, None] if greedy_rewards.ndim == 1 else greedy_rewards
            check_shape("greedy_rewards", greedy_rewards, images, 1)
            return greedy_rewards.expand_as(rewards)
        if samples < 2:
            raise ValueError(f"leave-one-out needs at least 2 samples an image, got {samples}")
        return (rewards.sum(1, keepdim=True) - rewards) / (samples - 1)

    def forward(
        self,
        log_probs: Tensor,
        rewards: Tensor,
        greedy_rewards: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        log_probs = log_probs.to(wide_dtype(log_probs))
        rewards = rewards.to(log_probs.dtype)
        shortfalls = (self.baselines(rewards, greedy_rewards) - rewards).detach()
        check_shape("log_probs", log_probs, *rewards.shape, "T")
        check_mask(mask, *log_probs.shape)
        return reduce(shortfalls.unsqueeze(-1) * log_probs, mask, self.reduction)
