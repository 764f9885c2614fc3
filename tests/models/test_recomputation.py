import pytest
import torch

from capblocks.models import ContextAwareCaptioner, Inputs
from capblocks.tokens import EOS, PAD
from capblocks.training import CrossEntropyObjective

# Wide enough for the tuned products, whose gradients are deferred across steps.
SIZES = {"dim": 192, "region_rank": 192, "relation_rank": 192, "adapter_dim": 192}


def train_step(recompute_above, autocast):
    """The gradients, and how many elements were kept for the backward pass."""
    torch.manual_seed(0)
    model = ContextAwareCaptioner(20, 8, **SIZES, recompute_above=recompute_above)
    inputs = Inputs(torch.randn(2, 5, 8), torch.arange(5) < torch.tensor([[5], [3]]))
    captions = torch.tensor([[[4, 5, 6, EOS], [7, EOS, PAD, PAD]], [[8, EOS, PAD, PAD]] * 2])
    kept = []
    with (
        torch.autograd.graph.saved_tensors_hooks(
            lambda x: kept.append(x.numel()) or x, lambda x: x
        ),
        torch.autocast("cpu", torch.bfloat16, autocast),
    ):
        loss = CrossEntropyObjective(model)(inputs, captions)["loss"]
    return torch.autograd.grad(loss, list(model.parameters())), sum(kept)


@pytest.mark.parametrize("autocast", [False, True])
def test_recomputing_keeps_less_and_gives_the_same_gradients(autocast):
    (expected, all_kept), (actual, kept) = train_step(2**24, autocast), train_step(0, autocast)
    torch.testing.assert_close(actual, expected)
    assert kept < all_kept
