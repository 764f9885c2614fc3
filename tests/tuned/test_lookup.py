import pytest
import torch
import torch.nn.functional as F
from torch import nn

from capblocks import recurrence
from tests.ops.compare import assert_near, graph_nodes, leaf, outcome


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("id_type", [torch.int64, torch.int32], ids=str)
@pytest.mark.parametrize("padding", [None, 0, -2])
def test_steps_of_any_shape_match_embedding(dtype, id_type, padding):
    table = nn.Parameter(leaf(7, 4, dtype=dtype))
    steps = [torch.randint(7, shape, dtype=id_type) for shape in [(), (0,), (9,), (2, 3)]]
    with recurrence():
        ours = [F.embedding(ids, table, padding).relu_() for ids in steps]
    assert "_LookupBackward" in graph_nodes(ours[0])
    theirs = [F.embedding(ids, table, padding).relu_() for ids in steps]
    assert_near(outcome(ours, [table]), outcome(theirs, [table]), dtype)


def test_a_frequent_word_keeps_its_whole_gradient_in_bfloat16():
    table = nn.Parameter(leaf(2, 4, dtype=torch.bfloat16))
    with recurrence():
        steps = [F.embedding(torch.zeros(64, dtype=torch.long), table) for _ in range(16)]
    torch.stack(steps).sum().backward()
    assert table.grad.tolist() == [[64 * 16] * 4, [0] * 4]


def test_an_id_outside_the_table_is_refused():
    with recurrence(), pytest.raises(IndexError):
        F.embedding(torch.tensor([7]), nn.Parameter(leaf(7, 4)))


@pytest.mark.parametrize("option", [{"max_norm": 1.0}, {"scale_grad_by_freq": True}], ids=str)
def test_an_embeddings_options_hold(option):
    ids, layer = torch.tensor([1, 1, 2]), nn.Embedding(3, 9, **option)
    with recurrence():
        ours = layer(ids)
    assert_near(outcome(ours, [layer.weight]), outcome(layer(ids), [layer.weight]))
