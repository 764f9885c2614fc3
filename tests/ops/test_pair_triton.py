"""The Triton kernels: run in the interpreter and on a GPU, and built for an H100.

Triton chooses between interpreting and compiling when it is imported, so the tests on the CPU run
in a pytest of their own.
"""

import os
import runpy
import subprocess
import sys

import pytest
import torch

from capblocks.ops import pair_scores, pair_triton, recurrence

triton = pytest.importorskip("triton")

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DTYPES = [torch.float32, torch.bfloat16, torch.float16]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
compiled_only = pytest.mark.skipif(INTERPRETED, reason="the interpreter is on")
on_each_device = pytest.mark.parametrize(
    "device",
    [
        pytest.param("cpu", id="interpreted")
        if INTERPRETED
        else pytest.param("cuda", marks=[pytest.mark.cuda, needs_gpu])
    ],
)


def formula(pairs, queries, weight):
    terms = torch.tanh(pairs[:, None] + queries[:, :, None, None])
    return torch.einsum("bgijr,hr->bhgij", terms, weight)


def fused(pairs, queries, weight):
    return pair_scores(pairs, queries, weight, backend="triton")


def operands(device, batch=2, regions=3, groups=2, rank=8, heads=2):
    torch.manual_seed(0)
    shapes = (batch, regions, regions, rank), (batch, groups, rank), (heads, rank)
    return [torch.randn(shape).to(device) for shape in shapes]


def scores_and_gradients(function, *inputs):
    leaves = [x.detach().requires_grad_() for x in inputs]
    scores = function(*leaves)
    grad = torch.randn(scores.shape, generator=torch.Generator().manual_seed(1)).to(scores)
    return scores, *torch.autograd.grad(scores, leaves, grad)


def assert_matches_formula(*inputs, function=fused):
    expected = scores_and_gradients(formula, *(x.double() for x in inputs))
    for got, want in zip(scores_and_gradients(function, *inputs), expected, strict=True):
        # A float32 sum's error follows its terms' size; a half-precision result is rounded too.
        atol, rtol = 2e-6 * want.abs().max().item(), torch.finfo(got.dtype).eps
        torch.testing.assert_close(got.double(), want, atol=atol, rtol=rtol)


@compiled_only
def test_in_the_interpreter():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "interpreted"]
    variables = os.environ | {"TRITON_INTERPRET": "1", "PYTEST_ADDOPTS": ""}
    result = subprocess.run([*command, __file__], env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout


@on_each_device
@pytest.mark.parametrize(
    "sizes",
    [
        pytest.param({"batch": 1, "regions": 1, "groups": 1, "rank": 1, "heads": 1}, id="ones"),
        pytest.param({"regions": 12, "rank": 40, "heads": 3}, id="ragged-tiles"),
        pytest.param({"regions": 2, "groups": 1, "rank": 1030, "heads": 1}, id="wide"),
        pytest.param({"batch": 1, "groups": 100, "heads": 1}, id="many-queries"),
    ],
)
def test_scores_and_gradients_match_the_formula(device, sizes):
    assert_matches_formula(*operands(device, **sizes))


@on_each_device
@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_half_precision_pairs_are_summed_in_float32(device, dtype):
    pairs, queries, weight = operands(device)
    assert fused(pairs.to(dtype), queries, weight).dtype == torch.float32
    assert_matches_formula(pairs.to(dtype), queries, weight)


@on_each_device
@pytest.mark.parametrize("scale", [1e-20, 1e-4, 0.1, 60, 1e30])
def test_any_magnitude(device, scale):
    pairs, queries, weight = operands(device)
    pairs[:, 0, 0] = -queries[:, 0]  # however large, these cancel
    assert_matches_formula(pairs * scale, queries * scale, weight)


@on_each_device
def test_infinities_saturate_and_nan_spreads(device):
    pairs = torch.tensor([torch.inf, -torch.inf, torch.nan], device=device).view(3, 1, 1, 1)
    scores = fused(pairs, pairs.new_zeros(3, 1, 1), pairs.new_ones(1, 1)).flatten()
    torch.testing.assert_close(scores, pairs.new_tensor([1, -1, torch.nan]), equal_nan=True)


@on_each_device
def test_steps_share_one_pair_gradient(device):
    def stepwise(pairs, queries, weight):
        with recurrence():
            return torch.cat([fused(pairs, step, weight) for step in queries.split(2, 1)], 2)

    assert_matches_formula(*operands(device, groups=5), function=stepwise)


@on_each_device
def test_strided_operands(device):
    pairs, queries, weight = operands(device, rank=16)
    assert_matches_formula(pairs.transpose(1, 2)[..., ::2], queries[..., ::2], weight[:, ::2])


@on_each_device
def test_offsets_past_32_bits(device):
    pairs, queries, weight = operands(device, batch=3)
    # The stride fits 32 bits and twice it doesn't. The memory between images is never touched.
    strides = 2**30 + 16, *pairs.stride()[1:]
    apart = torch.empty_strided(pairs.shape, strides, dtype=torch.float16, device=device)
    assert_matches_formula(apart.copy_(pairs), queries, weight)


@on_each_device
def test_scores_can_be_changed_in_place(device):
    def doubled(pairs, queries, weight):
        return fused(pairs, queries, weight / 2).mul_(2)

    assert_matches_formula(*operands(device), function=doubled)


@pytest.mark.cuda
@needs_gpu
@compiled_only
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_at_full_size_every_run_gives_the_same_right_answer(dtype):
    pairs, queries, weight = operands("cuda", regions=100, groups=5, rank=256)
    inputs = pairs.to(dtype), queries, weight
    assert_matches_formula(*inputs)
    first, second = (scores_and_gradients(fused, *inputs) for _ in range(2))
    assert all(map(torch.equal, first, second))


@compiled_only
@pytest.mark.parametrize(
    ("pair_type", "heads", "rank"), [("fp32", 1, 1), ("bf16", 1, 256), ("fp16", 8, 1030)]
)
@pytest.mark.parametrize(
    ("name", "channels"),
    [
        ("_scores_kernel", pair_triton._MANY_CHANNELS),
        ("_query_gradients_kernel", pair_triton._FEW_CHANNELS),
        ("_pair_gradient_kernel", pair_triton._MANY_CHANNELS),
    ],
)
def test_builds_for_an_h100(name, channels, pair_type, heads, rank):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    kernel = getattr(pair_triton, name)
    tiling = pair_triton._Tiling(torch.empty(1, 1, 1, rank), channels)
    constants = {"H": heads, "R": rank, "TILE_P": tiling.tile_p, "TILE_R": tiling.tile_r}
    if rank == 1:
        constants["image_stride"] = 1  # a launch makes any integer that is one a constant
    types = {"pairs": f"*{pair_type}", "image_stride": "i32", "P": "i32", "G": "i32"}
    types |= dict.fromkeys(constants, "constexpr")
    signature = {argument: types.get(argument, "*fp32") for argument in kernel.arg_names}
    aligned = {
        (index,): [["tt.divisibility", 16]]
        for index, (argument, kind) in enumerate(signature.items())
        if kind.startswith("*") or (argument == "image_stride" and rank % 16 == 0)
    }
    source = ASTSource(kernel, signature, constants, aligned)
    built = triton.compile(source, GPUTarget("cuda", 90, 32), {"enable_fp_fusion": True})
    assert built.asm["cubin"]
    assert ".target sm_90" in built.asm["ptx"]
    assert "atomic" not in built.asm["ttir"]


def test_float64_is_refused():
    with pytest.raises(TypeError, match=r"float32, bfloat16 or float16, got torch\.float64"):
        fused(*(x.double() for x in operands("cpu")))


@compiled_only
def test_cpu_tensors_are_refused():
    with pytest.raises(ValueError, match=r"one CUDA device, got cpu.*TRITON_INTERPRET=1"):
        fused(*operands("cpu"))


def test_without_triton_the_module_imports_and_its_kernels_say_what_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    kernels = runpy.run_path(pair_triton.__file__)["TRITON_KERNELS"]
    with pytest.raises(ImportError, match="pip install triton"):
        kernels.scores(*operands("cpu"))
