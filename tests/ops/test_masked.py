import pytest
import torch

from capblocks.ops import masked_mean, masked_softmax
from tests.ops.compare import outcome

MASK = torch.tensor([[True, False, True], [False, False, False]])


def test_the_mean_is_over_real_vectors_alone():
    features = torch.tensor([[[1.0], [torch.nan], [4.0]]] * 2)
    assert masked_mean(features, MASK).tolist() == [[2.5], [0]]


def test_the_mean_does_not_overflow_float16():
    features = torch.full((2, 3, 1), 60_000, dtype=torch.float16)
    assert masked_mean(features, MASK).tolist() == [[60_000], [0]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_softmax_gives_padding_nothing_however_low_the_real_scores_are(dtype):
    lowest = torch.finfo(dtype).min
    scores = torch.tensor([[lowest, torch.nan, lowest]] * 2, dtype=dtype, requires_grad=True)
    result = outcome(masked_softmax(scores, MASK), [scores])
    assert result["outputs"][0].tolist() == [[0.5, 0, 0.5], [0, 0, 0]]
    assert result["gradients"][0].isfinite().all()
    assert not result["gradients"][0][~MASK].any()
