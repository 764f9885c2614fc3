import pytest
import torch
from torch import nn

from capblocks.ops import per_caption
from tests.ops.compare import assert_exact


def test_per_caption_gives_each_caption_what_it_would_get_alone():
    lstm = nn.LSTMCell(4, 5, dtype=torch.float64)
    words, hidden, cell = (torch.randn(2, 3, n, dtype=torch.float64) for n in (4, 5, 5))
    together = per_caption(lstm, words, (hidden, cell))
    for at in (0, 2), (1, 0):
        assert_exact([x[at] for x in together], lstm(words[at], (hidden[at], cell[at])))


def test_per_caption_passes_other_values_through():
    result = per_caption(lambda x, n: {"rows": len(x), "x": n * x}, torch.ones(2, 3), 7)
    assert result["rows"] == 6
    assert result["x"].tolist() == [[7] * 3] * 2


@pytest.mark.parametrize("shapes", [[], [(6,)], [(2, 3, 4), (3, 2, 4)]], ids=str)
def test_per_caption_refuses_tensors_that_share_no_group_axis(shapes):
    with pytest.raises(ValueError, match=r"share \[B, G, \.\.\.\], got"):
        per_caption(torch.add, *map(torch.ones, shapes))
