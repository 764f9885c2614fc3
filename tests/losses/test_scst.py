import pytest
import torch
import torch.nn.functional as F

from capblocks import SCSTLoss, caption_mask, sample
from capblocks.tokens import EOS, PAD
from tests.decoding.toy import Toy, toy_images

REWARDS = torch.tensor([[1.0, 0.2, 0.6], [0.0, 2.0, 0.5]], dtype=torch.float64)
GREEDY = torch.tensor([0.4, 1.5], dtype=torch.float64)
BASELINES = {
    "greedy": ([GREEDY], [[0.4, 0.4, 0.4], [1.5, 1.5, 1.5]]),
    "leave-one-out": ([], [[0.4, 0.8, 0.6], [1.25, 0.25, 1.0]]),
}


class Scripted(Toy):
    """Its logits at each step are its inputs, ``[B, G, T, V]``."""

    def __init__(self):
        super().__init__()
        self.head.weight.data, self.head.bias = torch.eye(7, dtype=torch.float64), None

    def start(self, memory, groups):
        return memory

    def step(self, tokens, state, memory):
        return state[:, :, 0], state[:, :, 1:]


@pytest.mark.parametrize("baseline", BASELINES)
@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_the_gradient_is_the_advantage_times_probability_minus_one_hot(baseline, reduction):
    """Equation 15, from the logits through ``sample`` to the loss."""
    model, (extra, baselines) = Scripted(), BASELINES[baseline]
    logits = torch.randn(2, 3, 5, 7, dtype=torch.float64)
    logits[..., EOS] += 1  # for captions of many lengths
    logits.requires_grad_()
    drawn = sample(model, logits, 3, max_length=5, bos=EOS, pad=EOS, unk=None)
    SCSTLoss(baseline, reduction)(drawn.log_probs, REWARDS, *extra, mask=drawn.mask).backward()

    expected, steps = torch.zeros_like(logits), 0
    for b, g in torch.ones(2, 3).nonzero().tolist():
        for t, word in enumerate(drawn.tokens[b, g]):
            direction = logits[b, g, t].detach().softmax(0) - F.one_hot(word, 7)
            expected[b, g, t] = (REWARDS[b, g] - baselines[b][g]) * direction
            steps += 1
            if word == EOS:
                break
    assert steps < drawn.tokens.numel()
    torch.testing.assert_close(logits.grad, expected / (steps if reduction == "mean" else 1))


def test_the_last_eos_gets_a_gradient_and_what_follows_gets_none():
    tokens = torch.tensor([[[4, EOS, PAD], [4, 5, EOS]]])
    log_probs = torch.tensor([[[-1, -1, -torch.inf], [-1, -1, -1]]], requires_grad=True)
    rewards = torch.tensor([[3.0, 0.0]])
    loss = SCSTLoss(reduction="sum")(log_probs, rewards, torch.ones(1), mask=caption_mask(tokens))
    loss.backward()
    assert loss == 1
    assert log_probs.grad.tolist() == [[[-2, -2, 0], [1, 1, 1]]]


@pytest.mark.parametrize("baseline", BASELINES)
def test_the_baseline_can_be_logged_apart_from_the_reward(baseline):
    extra, expected = BASELINES[baseline]
    actual = SCSTLoss(baseline).baselines(REWARDS, *extra)
    torch.testing.assert_close(actual, torch.tensor(expected, dtype=torch.float64))


def test_rewards_get_no_gradient():
    rewards, greedy = REWARDS.clone().requires_grad_(), GREEDY[:, None].clone().requires_grad_()
    assert not SCSTLoss()(-torch.rand(2, 3, 4), rewards, greedy).requires_grad


def test_training_raises_the_reward():
    model, images = Toy(), toy_images(4)
    optimizer, means = torch.optim.SGD(model.parameters(), lr=0.5), []
    for _ in range(40):
        drawn = sample(model, images, 8, max_length=3)
        rewards = (drawn.tokens == 5).sum(-1)
        optimizer.zero_grad()
        SCSTLoss("leave-one-out")(drawn.log_probs, rewards, mask=drawn.mask).backward()
        optimizer.step()
        means.append(rewards.double().mean())
    assert means[0] < 1.5 < 2.5 < means[-1]


def test_half_precision_is_summed_without_overflow():
    log_probs = torch.full((100, 10, 20), -8, dtype=torch.float16)
    assert SCSTLoss(reduction="sum")(log_probs, torch.ones(100, 10), torch.zeros(100)) == 160_000


@pytest.mark.parametrize(
    ("baseline", "arguments", "message"),
    [
        ("greedy", [REWARDS], "pass greedy_rewards"),
        ("leave-one-out", [REWARDS, GREEDY], "only with it"),
        ("leave-one-out", [REWARDS[:, :1]], "at least 2 samples"),
        ("greedy", [REWARDS, REWARDS], r"greedy_rewards must have shape \[2, 1\]"),
        ("greedy", [REWARDS[:, :2], GREEDY], r"log_probs must have shape \[2, 2, T\]"),
        ("mean", [REWARDS], "baseline must be"),
    ],
)
def test_wrong_arguments_are_named(baseline, arguments, message):
    with pytest.raises(ValueError, match=message):
        SCSTLoss(baseline)(torch.zeros(2, 3, 4), *arguments)
