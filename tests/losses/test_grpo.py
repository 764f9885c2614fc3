import statistics

import pytest
import torch

from capblocks import GRPOLoss, SCSTLoss, group_advantages

LENGTHS = [[4, 1, 2], [3, 4, 2]]
MASK = torch.arange(4) < torch.tensor(LENGTHS)[..., None]


def drawn():
    torch.manual_seed(0)
    new, old, reference = -torch.rand(3, 2, 3, 4, dtype=torch.float64)
    return new.clone().requires_grad_(), old, reference, torch.rand(2, 3, dtype=torch.float64)


def equation(new, old, reference, rewards, per_caption):
    """Eq. 3 and 4 of Shao et al., a token at a time, with ε = 0.2 and β = 0.04."""
    captions = []
    for b, group in enumerate(rewards.tolist()):
        for g, reward in enumerate(group):
            advantage = (reward - statistics.mean(group)) / (statistics.stdev(group) + 1e-4)
            captions.append([])
            for t in range(LENGTHS[b][g]):
                p = new[b, g, t].exp()
                ratio, k = p / old[b, g, t].exp(), reference[b, g, t].exp() / p
                gain = min(ratio * advantage, min(max(ratio, 0.8), 1.2) * advantage)
                captions[-1].append(-gain + 0.04 * (k - k.log() - 1))
    if per_caption:
        return sum(sum(terms) / len(terms) for terms in captions) / len(captions)
    return sum(map(sum, captions)) / sum(map(len, captions))


@pytest.mark.parametrize("per_caption", [False, True])
def test_values_and_gradients_follow_the_paper_whatever_the_padding_holds(per_caption):
    new, old, reference, rewards = drawn()
    padded = [
        new + torch.where(MASK, 0, -torch.inf),
        *(x.where(MASK, torch.nan) for x in (old, reference)),
    ]
    found = GRPOLoss(kl_weight=0.04, per_caption=per_caption)(
        padded[0], rewards, old_log_probs=padded[1], reference_log_probs=padded[2], mask=MASK
    )
    expected = equation(new, old, reference, rewards, per_caption)
    torch.testing.assert_close(found, expected, atol=1e-12, rtol=0)
    gradients = (torch.autograd.grad(loss, new)[0] for loss in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-12, rtol=0)


def test_on_fresh_samples_its_gradient_is_that_of_scst_on_the_advantages():
    new, _, _, rewards = drawn()
    scst = SCSTLoss()(new, group_advantages(rewards), torch.zeros(2), mask=MASK)
    losses = GRPOLoss()(new, rewards, mask=MASK), scst
    torch.testing.assert_close(*(torch.autograd.grad(loss, new)[0] for loss in losses))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_equal_rewards_have_no_advantage(dtype):
    rewards = (1000 * torch.rand(50, 1)).to(dtype).expand(-1, 7)
    assert group_advantages(rewards).equal(torch.zeros(50, 7))


def test_bad_input_is_explained():
    new, old, _, rewards = drawn()
    with pytest.raises(ValueError, match="at least 2 samples"):
        GRPOLoss()(new[:, :1], rewards[:, :1])
    with pytest.raises(ValueError, match="pass reference_log_probs"):
        GRPOLoss(kl_weight=0.1)(new, rewards)
    with pytest.raises(ValueError, match="pass reference_log_probs"):
        GRPOLoss()(new, rewards, reference_log_probs=old)
    with pytest.raises(ValueError, match="old_log_probs must have shape"):
        GRPOLoss()(new, rewards, old_log_probs=old[..., :1])
