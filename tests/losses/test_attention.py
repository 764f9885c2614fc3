import pytest
import torch

from capblocks import AttentionLoss


@pytest.mark.parametrize("reduction", ["sum", "mean"])
@pytest.mark.parametrize("form", [list, torch.tensor])
def test_matches_the_definition_in_values_and_gradients(reduction, form):
    torch.manual_seed(0)
    scores = torch.randn(2, 3, 6, 5, dtype=torch.float64, requires_grad=True)
    targets, mask = torch.randint(8, (2, 3, 6)), torch.rand(2, 3, 6) < 0.8
    loss = AttentionLoss(8, form([0, 4]), form([5, 7]), reduction=reduction)
    actual = torch.stack(loss(scores.softmax(-1), targets, mask))
    pairs = list(zip(scores.softmax(-1)[mask][:, 0], targets[mask].tolist(), strict=True))
    entity = torch.stack([-m.log() for m, word in pairs if word in (0, 4)])
    interaction = torch.stack([-(1 - m).log() for m, word in pairs if word in (5, 7)])
    expected = torch.stack([getattr(x, reduction)() for x in (entity, interaction)])
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), scores) for x in (actual, expected)))


def test_padding_and_other_words_cost_nothing():
    weights = torch.tensor([[0.0, 1.0], [torch.nan, torch.nan]], requires_grad=True)
    losses = AttentionLoss(8, [4], [])(weights, torch.tensor([6, 99]), torch.tensor([True, False]))
    sum(losses).backward()
    assert losses == (0, 0)
    assert (weights.grad == 0).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("score", [-200, -13, 13, 200])
def test_a_confident_mistake_is_finite_in_every_dtype(dtype, score):
    scores = torch.tensor([[score, 0]] * 2, dtype=dtype, requires_grad=True)
    loss = sum(AttentionLoss(8, [4], [5])(scores.softmax(-1), torch.tensor([4, 5])))
    loss.backward()
    assert 5 < loss < torch.inf
    assert scores.grad.isfinite().all()


@pytest.mark.parametrize(
    ("entities", "interactions", "message"),
    [([4], [4], "as entities and as interactions"), ([8], [], "outside"), ([], [-1], "outside")],
)
def test_impossible_word_classes_are_refused(entities, interactions, message):
    with pytest.raises(ValueError, match=message):
        AttentionLoss(8, entities, interactions)
