"""The tuned product against ``F.linear``."""

import operator
import sys
from contextlib import nullcontext

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from capblocks import recurrence
from capblocks.tuned import static_shapes
from capblocks.tuned.linear import linear as tuned
from tests.ops.compare import assert_near, graph_nodes, leaf, outcome

IN, OUT = 256, 192


@pytest.fixture(autouse=True, params=["avx2", "avx512", "gpu"])
def _each_path(request, monkeypatch):
    monkeypatch.setattr(sys.modules[tuned.__module__], "_HAS_AVX512", request.param == "avx512")
    with static_shapes() if request.param == "gpu" else nullcontext():
        yield


def linear(*operands):
    """The second use, for which the weight is packed."""
    with recurrence():
        return [F.linear(*operands) for _ in range(2)][1]


def operands(*rows, dtype=torch.float32):
    x, bias = leaf(*rows, IN, dtype=dtype), leaf(OUT, dtype=dtype)
    return x, nn.Parameter(leaf(OUT, IN, scale=IN**-0.5, dtype=dtype)), nn.Parameter(bias)


def assert_agrees(use, leaves, dtype=torch.float32):
    """``use`` gives the same with either implementation."""
    ours, theirs = (outcome(use(product), leaves) for product in (linear, F.linear))
    assert [y.dtype for y in ours["outputs"]] == [y.dtype for y in theirs["outputs"]]
    assert_near(ours, theirs, dtype)


@pytest.mark.parametrize("width", [1, 512])
def test_engages_at_any_size_but_only_in_a_recurrence(width):
    layer, x = nn.Linear(width, width), torch.ones(width)
    assert "_LinearBackward" in graph_nodes(linear(x, layer.weight))
    assert "_LinearBackward" not in graph_nodes(layer(x))


@pytest.mark.parametrize("rows", [(), (1,), (0,), (2, 5), (2, 1, 3), (300,)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("count", [2, 3], ids=["no-bias", "bias"])
def test_values_and_gradients(rows, dtype, count):
    leaves = operands(*rows, dtype=dtype)[:count]
    assert_agrees(lambda product: product(*leaves), leaves, dtype)


LAYOUTS = {
    "transposed": lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
    "strided": lambda x: x.repeat_interleave(2, -1)[..., ::2],
    "sliced": lambda x: torch.cat([-x, x], -1).chunk(2, -1)[1],
    "expanded": lambda x: x[:1].expand_as(x),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("which", range(3), ids=["x", "weight", "bias"])
@pytest.mark.parametrize("rows", [(), (4,), (2, 3)], ids=str)
def test_an_operand_need_not_be_contiguous(layout, which, rows):
    leaves = operands(*rows)
    arguments = [LAYOUTS[layout](x) if i == which else x for i, x in enumerate(leaves)]
    arguments[1:] = map(nn.Parameter, arguments[1:])
    ours, theirs = linear(*arguments), F.linear(*arguments)
    gradients = [torch.autograd.grad(y.sum(), arguments) for y in (ours, theirs)]
    assert_near((ours, gradients[0]), (theirs, gradients[1]))


def test_uses_with_few_and_many_rows_add_up():
    (few, weight, bias), many = operands(3), leaf(300, IN)
    inputs, leaves = (few, many, many, many, few), [few, many, weight, bias]
    with recurrence():
        ours = [F.linear(x, weight, bias) for x in inputs]
    assert_near(outcome(ours, leaves), outcome([F.linear(x, weight, bias) for x in inputs], leaves))


@pytest.mark.parametrize("autocast", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_autocast(autocast, dtype):
    leaves = operands(5, dtype=dtype)

    @torch.autocast("cpu", autocast)
    def use(product):
        return product(*leaves)

    assert_agrees(use, leaves, torch.bfloat16)


@pytest.mark.parametrize("frozen", range(3), ids=["x", "weight", "bias"])
def test_an_operand_may_be_frozen(frozen):
    arguments = operands(5)
    arguments[frozen].requires_grad_(False)
    assert_agrees(lambda product: product(*arguments), [x for x in arguments if x.requires_grad])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_use_without_gradients_does_not_affect_a_later_one_with_them(mode):
    leaves = operands(5)
    with recurrence():
        with mode():
            first = linear(*leaves)
        second = linear(*leaves)
    assert not first.requires_grad
    assert_near([first, outcome(second, leaves)], [y := F.linear(*leaves), outcome(y, leaves)])


def test_a_weight_unfrozen_between_uses_gets_its_gradient():
    x, weight, _ = operands(5)
    with recurrence():
        linear(x, weight.requires_grad_(False))
        y = linear(x, weight.requires_grad_())
    assert_near(outcome(y, [x, weight]), outcome(F.linear(x, weight), [x, weight]))


def fused_step(weight, _):
    weight.grad = torch.ones_like(weight)
    torch.optim.Adam([weight], 0.1, fused=True).step()


def in_backward(weight, _):
    x = leaf(1)
    x.register_hook(lambda grad: weight.data.mul_(-2) is None or grad)
    x.sum().backward()


CHANGES = {
    "in place": lambda weight, _: weight.detach().mul_(-2),
    "data": lambda weight, _: weight.data.mul_(-2),
    "an earlier alias": lambda _, alias: alias.mul_(-2),
    "an operator": lambda _, alias: operator.iadd(alias, 1),
    "a row": lambda weight, _: operator.setitem(weight.data, 0, 1),
    "out": lambda _, alias: torch.neg(alias, out=alias),
    "init": lambda _, alias: nn.init.normal_(alias),
    "inplace": lambda _, alias: F.relu(alias, inplace=True),
    "aten": lambda _, alias: torch.ops.aten.mul_.Scalar(alias, -2),
    "numpy": lambda weight, _: weight.detach().numpy().fill(1),
    "dlpack": lambda weight, _: np.from_dlpack(weight.data).fill(1),
    "max_norm": lambda _, alias: F.embedding(torch.arange(OUT), alias, max_norm=0.1),
    "a vector": lambda weight, _: nn.utils.vector_to_parameters(torch.randn(IN * OUT), [weight]),
    "a fused optimiser": fused_step,
    "a backward hook": in_backward,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_weight_is_seen_by_the_next_use(change):
    x, weight, _ = operands(5)
    alias = weight.data
    with recurrence():
        before = linear(x, weight)
        CHANGES[change](weight, alias)
        after = linear(x, weight)
    assert not after.allclose(before)
    assert_near(outcome(after, [x, weight]), outcome(F.linear(x, weight), [x, weight]))


def test_a_weight_made_in_inference_mode_works():
    with torch.inference_mode():
        arguments = operands(5)
        assert_near(linear(*arguments), F.linear(*arguments))


@pytest.mark.parametrize("rows", [(), (5,), (2, 3)], ids=str)
def test_the_output_may_be_changed_in_place(rows):
    leaves = operands(*rows)
    assert_agrees(lambda product: product(*leaves).mul_(2).tanh_(), leaves)


@pytest.mark.parametrize("width", [IN // 2, IN + 1, 2 * IN])
def test_an_input_of_the_wrong_width_is_refused(width):
    with pytest.raises(RuntimeError):
        linear(torch.zeros(4, width), *operands()[1:])


def test_an_input_of_the_wrong_type_is_refused():
    with pytest.raises(RuntimeError, match="dtype"):
        linear(torch.zeros(4, IN, dtype=torch.bfloat16), *operands()[1:])
