"""Our cells against PyTorch's own, at a size where the tuned product engages."""

import pytest
import torch
from torch import nn

from capblocks.blocks.layers import GRUCell, LSTMCell
from tests.ops.compare import assert_near, leaf, outcome


@pytest.mark.parametrize(("ours", "theirs"), [(LSTMCell, nn.LSTMCell), (GRUCell, nn.GRUCell)])
@pytest.mark.parametrize("bias", [True, False])
def test_a_cell_is_interchangeable_with_pytorchs(ours, theirs, bias):
    cells = [kind(96, 128, bias) for kind in (ours, theirs)]
    cells[0].load_state_dict(cells[1].state_dict())
    x, hidden = leaf(3, 96), leaf(3, 128)
    state = (hidden, torch.randn(3, 128)) if ours is LSTMCell else hidden
    assert_near(*(outcome(cell(x, state), [x, hidden, *cell.parameters()]) for cell in cells))
