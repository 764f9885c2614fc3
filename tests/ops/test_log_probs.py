import pytest
import torch
import torch.nn.functional as F

from capblocks.ops.log_probs import target_log_probs
from tests.ops.compare import assert_exact, assert_near, leaf, outcome

with_each_smoothing = pytest.mark.parametrize("smoothing", [0.0, 0.2])


def both_outcomes(logits, targets, smoothing):
    rows = logits.double().reshape(-1, logits.shape[-1])
    loss = F.cross_entropy(rows, targets.flatten(), reduction="none", label_smoothing=smoothing)
    ours = target_log_probs(logits, targets, smoothing)
    return outcome(ours, [logits]), outcome(-loss.view(targets.shape), [logits])


@with_each_smoothing
@pytest.mark.parametrize("rows", [(), (0,), (5,), (2, 3, 4)], ids=str)
def test_is_minus_cross_entropy(rows, smoothing):
    logits = leaf(*rows, 11, scale=5, dtype=torch.float64)
    assert_exact(*both_outcomes(logits, torch.randint(11, rows), smoothing))


@with_each_smoothing
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_logits_are_normalised_in_float32(dtype, smoothing):
    ours, exact = both_outcomes(leaf(5, 99, dtype=dtype), torch.randint(99, (5,)), smoothing)
    assert_near(ours["outputs"], exact["outputs"], torch.float32)
    assert_near(ours["gradients"], exact["gradients"], dtype)


def test_a_forbidden_word_leaves_the_gradient_finite():
    logits = torch.tensor([[0.5, -torch.inf, 2.0]], requires_grad=True)
    assert_near(*both_outcomes(logits, torch.tensor([0]), 0.0))


@with_each_smoothing
def test_second_derivatives(smoothing):
    logits, targets = leaf(3, 4, dtype=torch.float64), torch.tensor([0, 3, 3])
    assert torch.autograd.gradgradcheck(lambda z: target_log_probs(z, targets, smoothing), logits)


def test_many_gradients_at_once():
    logits, targets = leaf(3, 2**17), torch.tensor([0, 3, 3])
    ours, theirs = (
        target_log_probs(logits, targets),
        -F.cross_entropy(logits, targets, reduction="none"),
    )
    assert_near(
        *(
            torch.autograd.grad(y, logits, torch.eye(3), is_grads_batched=True)
            for y in (ours, theirs)
        )
    )


def test_targets_for_only_some_of_the_logits_are_refused():
    with pytest.raises(ValueError, match=r"logits must have shape \[2, 3, V\], got \[2, 4, 9\]"):
        target_log_probs(torch.randn(2, 4, 9), torch.zeros(2, 3, dtype=torch.long))
