import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from capblocks import sigsoftmax
from tests.blocks import equations
from tests.blocks.batches import batches
from tests.ops.compare import assert_exact, outcome

DTYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16]


@given(batches(), st.sampled_from([0, 1, -1, -2]))
def test_matches_its_equation_along_any_axis(batch, dim):
    logits = (5 * batch.features(1)[..., 0]).requires_grad_()
    mask = torch.tensor(batch.real)
    rows = zip(logits.movedim(dim, -1), mask.movedim(dim, -1), strict=True)
    literal = [torch.zeros_like(z).index_put((m,), equations.sigsoftmax(z[m])) for z, m in rows]
    assert_exact(
        outcome(sigsoftmax(logits, dim, batch.mask()), [logits]),
        outcome(torch.stack(literal).movedim(-1, dim), [logits]),
    )


def test_is_not_shift_invariant():
    z = torch.tensor([0.0, 1.0, 2.0], dtype=torch.float64)
    assert_exact(sigsoftmax(z + 100), z.softmax(0))
    assert_exact(sigsoftmax(z - 100), (2 * z).softmax(0))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_is_finite_at_the_extremes_of_every_type(dtype):
    top = torch.finfo(dtype).max
    logits = torch.tensor([[top, -top], [top, top], [-top, -top], [-top, 0]], dtype=dtype)
    result = outcome(sigsoftmax(logits.requires_grad_()), [logits])
    assert result["outputs"][0].dtype == dtype
    assert result["outputs"][0].tolist() == [[1, 0], [0.5, 0.5], [0.5, 0.5], [0, 1]]
    assert result["gradients"][0].isfinite().all()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_padding_loses_to_the_lowest_real_logit_and_an_empty_row_gives_zeros(dtype):
    logits = torch.tensor([[torch.finfo(dtype).min, torch.nan]] * 2, dtype=dtype).requires_grad_()
    mask = torch.tensor([[True, False], [False, False]])
    result = outcome(sigsoftmax(logits, mask=mask), [logits])
    assert result["outputs"][0].tolist() == [[1, 0], [0, 0]]
    assert not result["gradients"][0].any()


@pytest.mark.parametrize("shape", [(), (3,), (2, 1), (1, 3)])
@pytest.mark.parametrize("dim", [0, 1])
def test_a_mask_broadcasts(shape, dim):
    logits, mask = torch.randn(2, 3), torch.rand(shape) < 0.6
    assert torch.equal(sigsoftmax(logits, dim, mask), sigsoftmax(logits, dim, mask.expand(2, 3)))


def test_a_mask_that_does_not_broadcast_is_refused():
    with pytest.raises(ValueError, match=r"mask must have shape \[2, 3\], got \[2, 4\]"):
        sigsoftmax(torch.zeros(2, 3), mask=torch.ones(2, 4, dtype=torch.bool))
