import pytest
import torch

from capblocks import SigsoftmaxAdaptiveAttention


def rankings(**options):
    """The different orders in which 50 queries put the same candidates."""
    adapter = SigsoftmaxAdaptiveAttention(8, 6, dtype=torch.float64, **options)
    queries = 3 * torch.randn(1, 50, 6, dtype=torch.float64)
    candidates = torch.randn(1, 1, 7, 8, dtype=torch.float64).expand(-1, 50, -1, -1)
    return adapter(queries, candidates, return_weights=True).weights[0].argsort().unique(dim=0)


def test_as_printed_the_query_cannot_change_the_order_of_the_candidates():
    assert len(rankings(tanh=False)) == 1


def test_by_default_it_can():
    assert len(rankings()) > 1


def test_an_unknown_normalizer_is_refused():
    with pytest.raises(ValueError, match=r"normalizer must be .*, got 'sparsemax'"):
        SigsoftmaxAdaptiveAttention(8, 6, normalizer="sparsemax")
