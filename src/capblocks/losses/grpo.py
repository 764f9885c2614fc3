"""Group relative policy optimisation (Shao et al., 2024)."""

import torch
from torch import Tensor, nn

from capblocks.losses.reduction import Reduction, check_reduction, reduce
from capblocks.ops.masked import masked_mean, wide_dtype, zero_padding
from capblocks.ops.shapes import check_mask, check_shape

_LEAST_SPREAD = 1e-4


def group_advantages(rewards: Tensor) -> Tensor:
    r"""Each reward's distance from its image's mean, in that group's standard deviations.

    .. math:: A_g = \frac{r_g - \mathrm{mean}(r)}{\mathrm{std}(r) + 10^{-4}}

    The deviation is the sample's, with Bessel's correction. Equal rewards give exactly zero.

    Shapes:
        ``[B, G] -> [B, G]``

    Example:
        >>> group_advantages(torch.tensor([[1.0, 2.0, 3.0], [0.1, 0.1, 0.1]])).round(decimals=3)
        tensor([[-1.,  0.,  1.],
                [ 0.,  0.,  0.]])
    """
    check_shape("rewards", rewards, "B", "G")
    if rewards.shape[1] < 2:
        raise ValueError(f"a group needs at least 2 samples, got {rewards.shape[1]}")
    # The mean of equal numbers may round to another, and that error would be scaled up.
    gaps = (rewards := rewards.to(wide_dtype(rewards))) - rewards[:, :1]
    spread, mean = torch.std_mean(gaps, 1, keepdim=True)
    return (gaps - mean) / (spread + _LEAST_SPREAD)


class GRPOLoss(nn.Module):
    r"""A clipped policy gradient on :func:`group_advantages`, held near a reference model.

    .. math::
        L_t = -\min\big(\rho_t A,\ \mathrm{clip}(\rho_t, 1 - \epsilon, 1 + \epsilon)\, A\big)
            + \beta\,(k_t - \log k_t - 1), \quad
        \rho_t = \frac{p(w_t)}{p_\text{old}(w_t)}, \quad k_t = \frac{p_\text{ref}(w_t)}{p(w_t)}

    Pass ``old_log_probs``, those with which the samples were drawn, if you take several steps on
    one batch of samples. Without them :math:`\rho` is 1 and nothing is clipped.

    Args:
        clip: :math:`\epsilon`.
        kl_weight: :math:`\beta`. Above zero, it needs ``reference_log_probs``.
        reduction: ``"mean"`` is per real token.
        per_caption: First average over each caption's real tokens, as the paper does, so that
            ``"mean"`` is per caption.

    Shapes:
        each kind of log_probs ``[B, G, T]`` of the sampled tokens, rewards ``[B, G]``, mask
        ``[B, G, T]``, True through each first EOS -> a scalar

    Example:
        >>> log_probs = torch.tensor([[[-1.0], [-2.0]]], requires_grad=True)
        >>> GRPOLoss()(log_probs, rewards=torch.tensor([[1.0, 0.0]])).backward()
        >>> log_probs.grad.flatten()
        tensor([-0.3535,  0.3535])
    """

    def __init__(
        self,
        clip: float = 0.2,
        kl_weight: float = 0.0,
        reduction: Reduction = "mean",
        *,
        per_caption: bool = False,
    ) -> None:
        super().__init__()
        if not (clip >= 0 and kl_weight >= 0):
            raise ValueError(f"clip and kl_weight must be at least 0, got {clip} and {kl_weight}")
        self.clip, self.kl_weight, self.per_caption = clip, kl_weight, per_caption
        self.reduction = check_reduction(reduction)

    def forward(
        self,
        log_probs: Tensor,
        rewards: Tensor,
        *,
        old_log_probs: Tensor | None = None,
        reference_log_probs: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        if (reference_log_probs is None) == (self.kl_weight > 0):
            raise ValueError("pass reference_log_probs with a kl_weight above 0, and only then")
        log_probs = log_probs.to(wide_dtype(log_probs))
        advantages = group_advantages(rewards.detach().to(log_probs)).unsqueeze(-1)
        check_shape("log_probs", log_probs, *rewards.shape, "T")
        check_mask(mask, *log_probs.shape)

        def log_ratio(name: str, other: Tensor) -> Tensor:
            check_shape(name, other, *log_probs.shape)
            return zero_padding(log_probs - other.detach(), mask)

        old = log_probs if old_log_probs is None else old_log_probs
        ratio = log_ratio("old_log_probs", old).exp()
        clipped = ratio.clamp(1 - self.clip, 1 + self.clip)
        losses = -torch.minimum(ratio * advantages, clipped * advantages)
        if reference_log_probs is not None:
            log_k = -log_ratio("reference_log_probs", reference_log_probs)
            losses = losses + self.kl_weight * (log_k.expm1() - log_k)
        if self.per_caption:
            losses = masked_mean(losses.unsqueeze(-1), mask).squeeze(-1)
            mask = None if mask is None else mask.any(-1)
        return reduce(losses, mask, self.reduction)
