"""PyTorch's cells inside a recurrence, against themselves outside it."""

import pytest
import torch
from torch import nn

from capblocks import recurrence
from tests.ops.compare import assert_near, graph_nodes, leaf, outcome
from tests.test_sweep import on_each_device

with_each_cell = pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell])


@on_each_device
@with_each_cell
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_cell_gives_the_same_values_and_gradients(kind, bias, dtype, device):
    cell, x = kind(96, 128, bias, device=device), leaf(3, 96).to(device)

    def run():
        with torch.autocast(device, torch.bfloat16, dtype == torch.bfloat16):
            return cell(x, cell(x, cell(x)))

    with recurrence():
        ours = run()
    assert "_LinearBackward" in graph_nodes(ours[0])
    assert ours[0].dtype == run()[0].dtype
    assert_near(*(outcome(y, [x, *cell.parameters()]) for y in (ours, run())), dtype)


@with_each_cell
def test_a_state_for_one_row_is_not_broadcast(kind):
    state = torch.zeros(1, 5)
    with recurrence(), pytest.raises(RuntimeError, match="batch size"):
        kind(4, 5)(torch.zeros(3, 4), (state, state) if kind is nn.LSTMCell else state)
