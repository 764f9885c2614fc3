import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from capblocks import HingeVSELoss, VisualSemanticEmbedding


def equation_12(images, captions, ids, margin, hardest):
    """Each matching pair's share."""
    combine, losses = max if hardest else sum, []
    for image, caption, own in zip(images, captions, ids, strict=True):
        others = [k for k, other in enumerate(ids) if other != own]
        slack = margin - image @ caption
        wrong_captions = [(slack + image @ captions[k]).relu() for k in others]
        wrong_images = [(slack + caption @ images[k]).relu() for k in others]
        losses.append(combine([0 * slack, *wrong_captions]) + combine([0 * slack, *wrong_images]))
    return torch.stack(losses)


@pytest.mark.parametrize("hardest", [False, True])
@given(ids=st.lists(st.integers(0, 3), min_size=1, max_size=6), margin=st.sampled_from([0.2, 1.0]))
def test_matches_equation_12_in_values_and_gradients(hardest, ids, margin):
    torch.manual_seed(len(ids))
    vectors = torch.randn(2, len(ids), 4, dtype=torch.float64, requires_grad=True)
    actual = HingeVSELoss(margin, "none", hardest=hardest)(*vectors, torch.tensor(ids))
    expected = equation_12(*vectors, ids, margin, hardest)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), vectors) for x in (actual, expected)))


def test_by_default_every_other_row_is_a_negative_and_the_losses_are_summed():
    torch.manual_seed(0)
    images, captions = torch.randn(2, 5, 4)
    expected = equation_12(images, captions, range(5), 0.2, False)
    torch.testing.assert_close(HingeVSELoss()(images, captions), expected.sum())
    torch.testing.assert_close(HingeVSELoss(reduction="mean")(images, captions), expected.mean())


@pytest.mark.parametrize("hardest", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_a_batch_without_negatives_gives_zeros_in_every_dtype(hardest, dtype):
    vectors = torch.randn(2, 3, 4, dtype=dtype, requires_grad=True)
    loss = HingeVSELoss(hardest=hardest)(*vectors, torch.tensor([7, 7, 7]))
    loss.backward()
    assert loss == 0
    assert (vectors.grad == 0).all()


def test_wrong_arguments_are_named():
    with pytest.raises(ValueError, match=r"captions must have shape \[3, 4\], got \[2, 4\]"):
        HingeVSELoss()(torch.ones(3, 4), torch.ones(2, 4))
    with pytest.raises(ValueError, match=r"image_ids must have shape \[3\]"):
        HingeVSELoss()(torch.ones(3, 4), torch.ones(3, 4), torch.arange(2))
    with pytest.raises(ValueError, match="reduction must be"):
        HingeVSELoss(reduction="max")


@pytest.mark.parametrize("hardest", [False, True])
def test_masked_pairs_count_for_nothing_whatever_they_hold(hardest):
    images, captions = torch.randn(2, 5, 3)
    mask, loss = torch.tensor([1, 0, 1, 1, 0]).bool(), HingeVSELoss(0.2, "mean", hardest=hardest)
    expected = loss(images[mask], captions[mask])
    images[~mask] = torch.nan
    torch.testing.assert_close(loss(images, captions, mask=mask), expected)


@pytest.mark.parametrize("hardest", [False, True])
def test_the_embedding_networks_outputs_go_straight_in(hardest):
    torch.manual_seed(0)
    tokens = torch.randint(4, 20, (3, 2, 5))
    tokens[1, 1] = 0  # this image has one caption
    images, captions = VisualSemanticEmbedding(20, 6, 8)(torch.randn(3, 4, 6), tokens)
    rows, groups = torch.tensor([[0, 0, 1, 2, 2], [0, 1, 0, 0, 1]])
    loss = HingeVSELoss(reduction="mean", hardest=hardest)
    torch.testing.assert_close(
        loss(images, captions), loss(images[rows], captions[rows, groups], rows)
    )
    assert HingeVSELoss(reduction="none")(images, captions).shape == (3, 2)
