import pytest
import torch

from capblocks import GRUGELUDecoder


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@torch.no_grad()
def test_the_unbounded_layer_does_not_grow_over_a_very_long_sequence(dtype):
    decoder = GRUGELUDecoder(20, feature_dim=8, context_dim=32, dim=32, dtype=dtype)
    summary = torch.randn(2, 8, dtype=dtype)
    outputs = decoder(torch.randint(20, (2, 2, 2000)), summary, lambda query: 10 * query)
    assert outputs.isfinite().all()
    assert outputs[:, :, 1000:].abs().max() < 2 * outputs[:, :, :100].abs().max()


def test_an_attention_of_the_wrong_width_is_refused():
    decoder = GRUGELUDecoder(20, feature_dim=8, context_dim=6, dim=4)
    with pytest.raises(ValueError, match=r"context must have shape \[2, 3, 6\], got \[2, 3, 4\]"):
        decoder(torch.randint(20, (2, 3, 5)), torch.randn(2, 8), lambda query: query)
