import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from capblocks import recurrence
from capblocks.ops import pair_kernels, pair_scores
from tests.ops.compare import assert_exact, assert_near, leaf, outcome
from tests.ops.pair_formula import pair_formula

IMAGES, GROUPS, REGIONS, RANK, HEADS = 3, 6, 5, 16, 2

# A backend that quietly ran uncompiled would pass for the wrong reason.
pytestmark = pytest.mark.filterwarnings("error:pair scores run uncompiled")
with_each_backend = pytest.mark.parametrize("backend", ["plain", "compiled"])


def operands(images=IMAGES, groups=GROUPS, regions=REGIONS, rank=RANK, heads=HEADS, **options):
    shapes = (images, regions, regions, rank), (images, groups, rank), (heads, rank)
    return [leaf(*shape, **options) for shape in shapes]


def both_outcomes(backend, pairs, steps, weight):
    """Of ours, with all steps' queries in one recurrence, and of the formula in float64."""
    with recurrence():
        ours = [pair_scores(pairs, queries, weight, backend=backend) for queries in steps]
    exact = [pair_formula(pairs.double(), queries.double(), weight.double()) for queries in steps]
    return [outcome(scores, [pairs, weight, *steps]) for scores in (ours, exact)]


def check_one_step(backend):
    pairs, queries, weight = operands()
    assert_near(*both_outcomes(backend, pairs, [queries], weight))


@given(sizes=st.tuples(*[st.integers(1, 4)] * 5), block=st.sampled_from([1, 20, 200, 10**6]))
def test_any_sizes_match_the_formula_however_the_work_is_split(sizes, block):
    pairs, queries, weight = operands(*sizes, dtype=torch.float64)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pair_kernels, "_CPU_BLOCK_TERMS", block)
        assert_exact(*both_outcomes("plain", pairs, [queries], weight))


@with_each_backend
def test_one_step_matches_the_formula(backend):
    check_one_step(backend)


@with_each_backend
@pytest.mark.parametrize("outlier", [1.0, 100.0], ids=["in-range", "one-step-out-of-range"])
def test_steps_of_different_sizes_in_one_recurrence(backend, outlier):
    pairs, first, weight = operands()
    second, third = leaf(IMAGES, 4, RANK), leaf(IMAGES, 7, RANK)
    second.detach()[0, 0, 0] = outlier
    assert_near(*both_outcomes(backend, pairs, [first, second, third], weight))


@with_each_backend
@pytest.mark.parametrize("size", [39.0, 60.0, 1e4])
def test_large_terms_that_cancel_give_zero(backend, size):
    pairs, queries, weight = operands()
    pairs.detach().fill_(size)
    queries.detach().fill_(-size)
    ours, exact = both_outcomes(backend, pairs, [queries], weight)
    torch.testing.assert_close(ours, exact, check_dtype=False)


@with_each_backend
@pytest.mark.parametrize("size", [39.0, -39.0, 60.0])
def test_large_terms_that_add_up_saturate(backend, size):
    pairs, queries, weight = operands()
    pairs.detach().fill_(size)
    queries.detach().fill_(size)
    assert_near(*both_outcomes(backend, pairs, [queries], weight))


@pytest.mark.parametrize(("p", "q"), [(500, -20), (19, -500), (-41, 20), (45, -38), (38, -45)])
def test_one_large_term_is_right_whether_or_not_it_may_be_clamped(p, q):
    pairs, queries, weight = operands()
    pairs.detach()[..., ::2], queries.detach()[..., ::2] = p, q
    assert_near(*both_outcomes("compiled", pairs, [queries], weight))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_is_summed_in_float32(dtype):
    pairs, queries, weight = operands(dtype=dtype)
    with torch.autocast("cpu", dtype):
        ours, exact = both_outcomes("plain", pairs, [queries], weight)
    assert_near(ours["outputs"], exact["outputs"], torch.float32)
    assert_near(ours["gradients"], exact["gradients"], dtype)


@pytest.mark.parametrize("empty", ["images", "groups", "regions"])
def test_an_axis_may_be_empty(empty):
    arguments = operands(**{empty: 0})
    assert pair_scores(*arguments).shape == pair_formula(*arguments).shape


@pytest.mark.parametrize(
    ("backend", "compiler"),
    [
        ("plain", None),
        ("compiled", None),
        ("auto", "aot_eager"),
        ("auto", "aot_eager_decomp_partition"),  # chooses what to save as the default one does
    ],
)
def test_nothing_as_large_as_pairs_times_queries_is_saved_for_backward(backend, compiler):
    function = pair_scores
    if compiler:
        function = torch.compile(pair_scores, fullgraph=True, backend=compiler)
    arguments, saved = operands(), []

    def note(tensor):
        saved.append(tensor.numel())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        scores = function(*arguments, backend=backend)
    assert 0 < sum(saved) < IMAGES * GROUPS * REGIONS**2 * RANK
    assert_near(outcome(scores, arguments), outcome(pair_formula(*arguments), arguments))


def test_second_derivatives():
    assert torch.autograd.gradgradcheck(pair_scores, operands(2, 2, 2, 3, dtype=torch.float64))


def test_small_inputs_never_compile(monkeypatch):
    monkeypatch.delattr(torch, "compile")
    pair_kernels.kernels.cache_clear()
    check_one_step("auto")


def test_without_a_cpp_compiler_it_warns_once_and_is_still_correct(tmp_path):
    script = "from tests.ops.test_pair_scores import check_one_step; check_one_step('compiled')"
    missing = {"CXX": str(tmp_path / "no-compiler"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[2],
        env=os.environ | missing,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("Warning: pair scores run uncompiled") == 1


def test_an_unknown_backend_is_refused():
    with pytest.raises(ValueError, match=r"backend must be .*, got 'fast'"):
        pair_scores(*operands(), backend="fast")


def test_queries_of_the_wrong_rank_are_refused():
    pairs, queries, weight = operands()
    with pytest.raises(ValueError, match=r"queries must have shape \[3, G, 16\], got \[3, 6, 1\]"):
        pair_scores(pairs, queries[..., :1], weight)
