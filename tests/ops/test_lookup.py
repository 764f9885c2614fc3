import pytest
import torch
import torch.nn.functional as F

from capblocks import recurrence
from capblocks.ops.lookup import lookup
from tests.ops.compare import assert_near, leaf, outcome


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("id_type", [torch.int64, torch.int32], ids=str)
def test_steps_of_any_shape_match_embedding(dtype, id_type):
    table = leaf(7, 4, dtype=dtype)
    steps = [torch.randint(7, shape, dtype=id_type) for shape in [(), (0,), (9,), (2, 3)]]
    with recurrence():
        ours = [lookup(ids, table).relu_() for ids in steps]
    theirs = [F.embedding(ids, table).relu_() for ids in steps]
    assert_near(outcome(ours, [table]), outcome(theirs, [table]), dtype)


def test_a_frequent_word_keeps_its_whole_gradient_in_bfloat16():
    table = leaf(2, 4, dtype=torch.bfloat16)
    with recurrence():
        steps = [lookup(torch.zeros(64, dtype=torch.long), table) for _ in range(16)]
    torch.stack(steps).sum().backward()
    assert table.grad.tolist() == [[64 * 16] * 4, [0] * 4]


def test_an_id_outside_the_table_is_refused():
    with recurrence(), pytest.raises(IndexError):
        lookup(torch.tensor([7]), leaf(7, 4))
