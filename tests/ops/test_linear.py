"""The tuned product against ``F.linear``, at a size where it engages."""

import platform
import sys
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F

from capblocks import recurrence
from capblocks.ops.linear import linear
from tests.ops.compare import assert_near, graph_nodes, leaf, outcome

IN, OUT = 256, 192


@pytest.fixture(autouse=True, params=[nullcontext, recurrence], ids=["alone", "in-recurrence"])
def _context(request):
    with request.param():
        yield


@pytest.fixture(autouse=True, params=[False, True], ids=["avx2", "avx512"])
def _either_library(request, monkeypatch):
    monkeypatch.setattr(sys.modules[linear.__module__], "_HAS_AVX512", request.param)


def operands(*rows, dtype=torch.float32):
    x, bias = leaf(*rows, IN, dtype=dtype), leaf(OUT, dtype=dtype)
    return x, leaf(OUT, IN, scale=IN**-0.5, dtype=dtype), bias


def assert_agrees(use, leaves, dtype=torch.float32):
    """``use`` gives the same with either implementation."""
    ours, theirs = (outcome(use(product), leaves) for product in (linear, F.linear))
    assert [y.dtype for y in ours["outputs"]] == [y.dtype for y in theirs["outputs"]]
    assert_near(ours, theirs, dtype)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="is tuned for x86")
def test_engages_at_this_size():
    assert "_LinearBackward" in graph_nodes(linear(*operands(3)))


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
    ours, theirs = linear(*arguments), F.linear(*arguments)
    gradients = [torch.autograd.grad(y.sum(), arguments) for y in (ours, theirs)]
    assert_near((ours, gradients[0]), (theirs, gradients[1]))


def test_uses_with_few_and_many_rows_add_up():
    (few, weight, bias), many = operands(3), leaf(300, IN)
    assert_agrees(
        lambda product: [product(x, weight, bias) for x in (few, many, few)],
        [few, many, weight, bias],
    )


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
    with mode():
        y = linear(*leaves)
    assert not y.requires_grad
    assert_near(y, F.linear(*leaves))
    assert_agrees(lambda product: product(*leaves), leaves)


def test_a_weight_unfrozen_between_uses_gets_its_gradient():
    x, weight, _ = operands(5)
    linear(x, weight.requires_grad_(False))
    weight.requires_grad_()
    assert_agrees(lambda product: product(x, weight), [x, weight])


def test_a_weight_changed_in_place_is_seen_by_the_next_use():
    x, weight, _ = operands(5)
    for _ in range(2):
        assert_agrees(lambda product: product(x, weight), [x, weight])
        with torch.no_grad():
            weight.mul_(-2)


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
