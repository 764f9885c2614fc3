import json

import pytest
import torch
from torch import nn

import capblocks
from capblocks.bench import CASES, SIZES, Size, Timing, bench, measure, run
from capblocks.bench.cases import SLOW_TO_COMPILE
from capblocks.bench.workload import Workload
from capblocks.errors import InputError
from capblocks.tuned import watching

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
MATMUL, BANDWIDTH = 1e10, 1e9


def quick(*targets, **options):
    defaults = {"device": "cpu", "dtypes": ["float32"], "compile": False, "min_seconds": 0}
    return bench(*targets, **defaults | options)


@pytest.fixture
def known_ceilings(monkeypatch):
    monkeypatch.setattr(run, "matmul_ceiling", lambda *_: MATMUL)
    monkeypatch.setattr(run, "bandwidth_ceiling", lambda *_: BANDWIDTH)


@pytest.fixture
def compiled(monkeypatch):
    """The modules handed to torch.compile, which leaves them as they are."""
    modules = []
    monkeypatch.setattr(torch, "compile", lambda module, **_: modules.append(module) or module)
    return modules


def test_every_exported_block_loss_and_reward_has_a_case():
    exported = {name: getattr(capblocks, name) for name in capblocks.__all__}
    modules = {n for n, x in exported.items() if isinstance(x, type) and issubclass(x, nn.Module)}
    modules -= {"Ensemble", "TextReward", "Attention"}  # two wrappers, and an abstract class
    assert CASES.keys() == modules | {"sigsoftmax"}
    assert SLOW_TO_COMPILE.issubset(CASES)
    for name in modules:
        assert type(CASES[name](SIZES["tiny"])[0]) is exported[name]


@pytest.mark.usefixtures("known_ceilings")
@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, needs_gpu])]
)
@pytest.mark.parametrize("name", CASES)
def test_each_case_runs_in_each_dtype(name, device):
    size = Size("odd", 3, 2, 5, 4, dim=16, heads=2, rank=8, feature_dim=6, vocab_size=20)
    rows = quick(name, device=device, sizes=[size], dtypes=["float32", "bfloat16"]).rows
    directions = ["forward"] if name.endswith("Reward") else ["forward", "forward+backward"]
    assert [row.direction for row in rows] == 2 * directions
    assert all(row.eager.median > 0 and row.eager.peak_memory > 0 for row in rows)


@pytest.mark.usefixtures("known_ceilings")
@pytest.mark.parametrize(("rows", "bound"), [(1, "bandwidth"), (512, "matmul")])
def test_the_share_is_of_the_ceiling_that_binds(rows, bound):
    row = quick(nn.Linear(128, 128, bias=False), inputs=torch.ones(rows, 128)).rows[0]
    assert (row.flops, row.bytes) == (2 * rows * 128**2, 4 * (128**2 + 2 * rows * 128))
    least = row.flops / MATMUL if bound == "matmul" else row.bytes / BANDWIDTH
    assert row.bound == bound
    assert row.eager.ceiling_share == pytest.approx(least / row.eager.median)


@pytest.mark.usefixtures("known_ceilings")
def test_a_users_module_and_inputs_are_left_as_they_were():
    module, x = nn.BatchNorm1d(4), torch.randn(3, 4, requires_grad=True)
    report = quick(module, inputs={"input": x}, dtypes=[torch.bfloat16])
    assert {(row.name, row.dtype) for row in report.rows} == {("BatchNorm1d", "bfloat16")}
    assert (module.weight.dtype, module.weight.grad, x.grad) == (torch.float32, None, None)
    assert module.num_batches_tracked == 0


@pytest.mark.usefixtures("known_ceilings")
def test_a_function_of_the_size_is_timed_at_each_size():
    def square(size):
        return nn.Linear(size.dim, size.dim), torch.ones(1, size.dim)

    report = quick(square, sizes=["tiny", Size("mine", dim=10)])
    forward = [(row.name, row.size, row.flops) for row in report.rows[::2]]
    assert forward == [("square", "tiny", 512), ("square", "mine", 200)]
    assert json.loads(json.dumps(report.to_dict()))["sizes"][1]["dim"] == 10


@pytest.mark.usefixtures("known_ceilings")
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_users_module_is_given_the_same_work_as_ours(requires_grad):
    def mine(size):
        x, y = (torch.randn(2, 2, size.dim, requires_grad=requires_grad) for _ in range(2))
        return capblocks.AoABlock(size.dim), (x, y)

    product = 2 * 4 * 32 * 32
    rows = quick("AoABlock", mine, sizes=["tiny"]).rows
    assert [row.flops for row in rows] == 2 * [product, 3 * product]
    assert [row.bytes for row in rows[:2]] == [row.bytes for row in rows[2:]]


@pytest.mark.usefixtures("known_ceilings")
def test_a_module_that_writes_to_its_input_is_timed_without_that_gradient():
    module = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 4))
    assert [row.flops for row in quick(module, inputs=torch.ones(1, 4)).rows] == [32, 64]


@pytest.mark.usefixtures("known_ceilings")
def test_each_speed_up_is_over_the_first_target(monkeypatch):
    def width_as_seconds(calls, *_, **__):
        return {mode: Timing(call().shape[-1], 0, 0, 0, 1) for mode, call in calls.items()}

    monkeypatch.setattr(measure, "time_in_turns", width_as_seconds)
    layers = [nn.Linear(4, width).requires_grad_(False) for width in (6, 2, 12)]
    targets = [lambda index, layer=layer: layer(torch.ones(4)) for layer in layers]
    report = quick(*targets, inputs=torch.arange(1))
    assert [row.eager.speedup for row in report.rows] == [1, 3, 0.5]
    assert [row.name for row in report.rows] == ["<lambda>", "<lambda> (2)", "<lambda> (3)"]
    assert "3.00×" in str(report)
    alone = str(quick(targets[0], inputs=torch.arange(1)))
    assert not any(heading in alone for heading in ("speed-up", "compiled ms", "graphed ms"))


def test_calls_rotate_through_copies_of_the_inputs():
    work = Workload(
        torch.Tensor.data_ptr, (torch.ones(25),), "cpu", torch.float32, rotated_bytes=250
    )
    addresses = [work.eager("forward")() for _ in range(6)]
    assert len(set(addresses)) == 3
    assert addresses[:3] == addresses[3:]


@pytest.mark.usefixtures("known_ceilings")
def test_by_default_only_named_blocks_without_a_loop_are_compiled(compiled, monkeypatch):
    monkeypatch.setattr(run, "CASES", ["AoABlock"])
    assert {row.not_compiled for row in quick(sizes=["tiny"], compile=None).rows} == {"skipped"}
    quick("aoa-block", "aoa_decoder", sizes=["tiny"], compile=None)
    assert {type(module) for module in compiled} == {capblocks.AoABlock}


@pytest.mark.usefixtures("known_ceilings")
def test_each_pass_is_compiled_once_and_reported_beside_eager(monkeypatch):
    graphs, real_compile = [], torch.compile

    def backend(graph, _):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda f, **kw: real_compile(f, backend=backend, **kw))
    report = quick("AoABlock", sizes=["tiny"], compile=True)
    assert len(graphs) == len(report.rows) == 2
    for row in report.rows:
        assert row.not_compiled is None
        assert f"{row.compiled.first_call:.1f} s" in str(report)


@pytest.mark.usefixtures("known_ceilings")
def test_without_a_compiler_the_rest_still_works():
    settings = {"cpp.cxx": ("no-such-compiler",), "force_disable_caches": True}
    with torch._inductor.config.patch(settings):
        report = quick(torch.sin, inputs=torch.ones(8), compile=True)
    row = report.rows[0]
    assert (row.compiled, row.not_compiled) == (None, "no C++ compiler")
    assert row.eager.peak_memory == 32
    assert "no C++ compiler" in str(report)


@pytest.mark.cuda
@needs_gpu
def test_compiled_beside_eager_on_a_gpu():
    report = quick("AoABlock", device="cuda", sizes=["small"], compile=True)
    assert [row.not_compiled for row in report.rows] == [None, None]
    assert all(row.graphed.median > 0 for row in report.rows)
    assert torch.cuda.get_device_name() in str(report)


@pytest.mark.usefixtures("known_ceilings")
def test_without_pytorchs_private_hook_only_the_ceiling_is_missing(monkeypatch):
    monkeypatch.setattr(watching, "find", lambda name: None)
    report = quick("AoABlock", sizes=["tiny"])
    assert {(row.flops, row.bound, row.eager.ceiling_share) for row in report.rows} == {(None,) * 3}
    assert str(report).splitlines()[3].split() == ["size", "dtype", "pass", "eager", "ms", "MB"]


@pytest.mark.usefixtures("known_ceilings")
@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("AoA", {}, "unknown block 'AoA'; choose from AoABlock, "),
        ("AoABlock", {"sizes": ["huge"]}, "unknown size 'huge'; choose from tiny, "),
        ("AoABlock", {"sizes": ["width=8"]}, "unknown dimension 'width'; choose from batch, "),
        ("AoABlock", {"sizes": ["tiny,dim=0"]}, "dim must be a whole number above 0, got '0'"),
        ("AoABlock", {"sizes": ["tiny,dim"]}, "dim must be a whole number above 0, got ''"),
        ("AoAAttention", {"sizes": ["tiny,dim=15"]}, "can't be built at the size tiny,dim=15"),
        ("AoADecoder", {"sizes": ["tiny,vocab-size=4"]}, "vocab_size must be above 4"),
        ("AoABlock", {"dtypes": [torch.int8]}, "unknown dtype 'int8'"),
        ("AoABlock", {"device": "gpu"}, "device must be cpu, cuda or cuda:N"),
        ("AoABlock", {"device": "cuda:99"}, "can't use cuda:99"),
        ("AoABlock", {"inputs": ()}, "makes its own inputs"),
        ("no_such_module:case", {}, "No module named 'no_such_module'"),
        ("math:nothing", {}, "has no attribute 'nothing'"),
        ("torch.nn:Linear", {}, "must be a function from a size"),
        ("builtins:repr", {}, r"must return \(module, inputs\), got str"),
        (nn.ReLU(), {}, "pass its arguments too"),
        (nn.ReLU(), {"inputs": (), "sizes": ["tiny"]}, "inputs have one size"),
    ],
)
def test_bad_input_says_what_to_change(target, options, message):
    with pytest.raises(InputError, match=message):
        quick(target, **options)
