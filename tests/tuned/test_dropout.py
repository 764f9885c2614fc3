import pytest
import torch
from torch.utils.checkpoint import checkpoint

from capblocks import recurrence
from tests.ops.compare import leaf

COUNT = 2**18
dropout = recurrence()(torch.nn.functional.dropout)


def assert_share(events, chance):
    """Within five standard deviations."""
    assert abs(events.double().mean() - chance) < 5 * (chance * (1 - chance) / len(events)) ** 0.5


@pytest.mark.parametrize("p", [0.01, 0.3, 0.5, 0.9])
def test_drops_at_the_rate_and_scales_the_rest_to_keep_the_mean(p):
    y = dropout(torch.ones(COUNT), p)
    assert_share(y == 0, p)
    assert y.unique().tolist() == [0, pytest.approx(1 / (1 - p), abs=2**-17 / (1 - p) ** 2)]


def test_elements_that_share_a_draw_are_independent():
    dropped = dropout(torch.ones(COUNT // 4, 4), 0.3) == 0
    for i in range(4):
        assert_share(dropped[:, i], 0.3)
        assert_share(dropped[:, i] & dropped[:, i - 1], 0.3**2)


def test_follows_the_seed():
    def twice(seed):
        torch.manual_seed(seed)
        return [dropout(torch.ones(99), 0.5).tolist() for _ in range(2)]

    assert twice(1) == twice(1) != twice(2)
    assert twice(1)[0] != twice(1)[1]


@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (3, 5)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16], ids=str)
def test_the_gradient_uses_the_same_mask_in_any_shape_and_type(shape, dtype):
    x = leaf(*shape, dtype=dtype)
    y = dropout(x.t(), 0.5).t()
    y.sum().backward()
    torch.testing.assert_close(y, x * x.grad, rtol=0, atol=0)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("function", [dropout, dropout.__wrapped__], ids=["around", "inside"])
def test_checkpointing_replays_the_mask(reentrant, function):
    x = leaf(99)
    with recurrence():
        y = checkpoint(function, x, 0.5, use_reentrant=reentrant)
    y.sum().backward()
    assert torch.equal(y, x * x.grad)


def test_the_ends_of_the_range():
    x = torch.ones(9)
    assert dropout(x, 0) is x
    assert dropout(x, 0.5, training=False) is x
    assert not dropout(x, 1).any()


@pytest.mark.parametrize("p", [-0.1, 1.1])
def test_a_rate_outside_the_range_is_refused(p):
    with pytest.raises(ValueError, match="between 0 and 1"):
        dropout(torch.ones(9), p)
