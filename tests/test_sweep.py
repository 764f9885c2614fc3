"""What every block and every model promises, on the CPU and on CUDA when there is one."""

import inspect
import re
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings

import capblocks
import capblocks.models
from capblocks.ops.trees import tensors_of
from tests.blocks.batches import Batch, batches
from tests.blocks.cases import each, leaves
from tests.blocks.registry import (
    ADAPTER,
    AOA,
    AOA_ATTENTION,
    BLOCK_VARIANTS,
    BLOCKS,
    GRU_GELU_DECODER,
    MULTIHEAD,
)
from tests.models.registry import MODEL_VARIANTS, MODELS
from tests.ops.compare import assert_exact, assert_identical, assert_near, joined, outcome
from tests.tuned.tape import NEEDS_CUDA

CASES = BLOCKS + MODELS
WITH_VARIANTS = CASES + BLOCK_VARIANTS + MODEL_VARIANTS
BATCH = Batch()
FIRST_IMAGE_EMPTY = replace(BATCH, real=((False,) * 4, *BATCH.real[1:]))

on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
in_half_precision = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)


def with_padding(cases):
    """The drop-in treats padding as PyTorch does, and is compared with PyTorch instead."""
    return [case for case in cases if case not in (AOA, GRU_GELU_DECODER, MULTIHEAD)]


def assert_same_when_padded(case, batch, device):
    module, longer = case.build(batch, device=device), replace(batch, masked=True, spare=2)
    short, long = (case.call(module, **case.feed(b, device=device)) for b in (batch, longer))
    for expected, actual in zip(tensors_of(short), tensors_of(long), strict=True):
        assert_exact(actual[tuple(map(slice, expected.shape))], expected)


def test_every_exported_block_and_model_is_swept():
    exported = [getattr(capblocks, name) for name in capblocks.__all__]
    modules = [x for x in exported if inspect.isclass(x) and issubclass(x, torch.nn.Module)]
    concrete = [x for x in modules if not inspect.isabstract(x)]
    blocks = {x for x in concrete if x.__module__.startswith("capblocks.blocks.")}
    assert {case.kind for case in BLOCKS} == blocks
    assert {case.kind for case in MODELS} == set(capblocks.models.MODELS.values())


@on_each_device
@each(with_padding(WITH_VARIANTS))
@pytest.mark.parametrize("filler", [torch.nan, torch.inf])
def test_what_padding_holds_changes_no_value_and_no_gradient(case, filler, device):
    poisoned = case.evaluate(replace(BATCH, filler=filler), device=device)
    assert_exact(poisoned, case.evaluate(BATCH, device=device))


@on_each_device
@each(with_padding(CASES))
@settings(max_examples=6)
@given(batch=batches())
def test_more_padding_changes_no_value(case, batch, device):
    assert_same_when_padded(case, batch, device)


@on_each_device
@each(with_padding(BLOCKS + BLOCK_VARIANTS))
def test_a_row_with_nothing_real_gives_zeros(case, device):
    batch = replace(FIRST_IMAGE_EMPTY, lengths=((0, 0), *BATCH.lengths[1:]))
    for output in case.evaluate(batch, torch.float32, device)["outputs"]:
        assert not output[0].any()
        assert output[1].any()


@on_each_device
@each(with_padding(WITH_VARIANTS))
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_a_row_with_nothing_real_keeps_values_and_gradients_finite(case, dtype, device):
    result = case.evaluate(replace(FIRST_IMAGE_EMPTY, filler=torch.nan), dtype, device)
    assert all(tensor.isfinite().all() for tensor in tensors_of(result))


@on_each_device
@each(with_padding(CASES))
@pytest.mark.parametrize("masked", [True, False], ids=["masked", "unmasked"])
def test_a_set_of_no_regions_is_a_set_of_padding(case, masked, device):
    batch = replace(BATCH, real=((),) * 3, masked=masked)
    assert_same_when_padded(case, batch, device)


@on_each_device
@each(WITH_VARIANTS)
@in_half_precision
def test_a_module_cast_to_half_precision_follows_float64(case, dtype, device):
    result = case.evaluate(BATCH, dtype, device)
    assert {x.dtype for x in result["outputs"] if x.is_floating_point()} == {dtype}
    assert_near(joined(result), joined(case.evaluate(BATCH)), dtype)


@on_each_device
@each(WITH_VARIANTS)
@in_half_precision
@pytest.mark.parametrize("half_inputs", [False, True], ids=["float32-inputs", "half-inputs"])
def test_autocast_follows_float64(case, dtype, half_inputs, device):
    module = case.build(BATCH, torch.float32, device)
    inputs = case.feed(BATCH, dtype if half_inputs else torch.float32, device)
    with torch.autocast(device, dtype):
        outputs = case.call(module, **inputs)
    result = outcome(outputs, leaves(module, inputs))
    assert_near(joined(result), joined(case.evaluate(BATCH)), dtype)


@on_each_device
@pytest.mark.parametrize(
    ("case", "backend"),
    [(case, "aot_eager") for case in CASES] + [(AOA_ATTENTION, "inductor"), (ADAPTER, "inductor")],
    ids=str,
)
def test_compiles_to_one_graph_with_eager_values_and_gradients(case, backend, device):
    torch.compiler.reset()
    batch = replace(FIRST_IMAGE_EMPTY, steps=2, lengths=((2, 1), (2, 0), (1, 2)), filler=torch.nan)
    module, inputs = (make(batch, torch.float32, device) for make in (case.build, case.feed))
    compiled = torch.compile(module, fullgraph=True, backend=backend)
    result = outcome(case.call(compiled, **inputs), leaves(module, inputs))
    assert_near(joined(result), joined(case.run(module, inputs)))


@on_each_device
@each(WITH_VARIANTS)
def test_a_saved_state_dict_restores_the_module(case, device, tmp_path):
    saved, other = (case.build(replace(BATCH, seed=seed), device=device) for seed in (0, 1))
    torch.save(saved.state_dict(), tmp_path / "weights.pt")
    other.load_state_dict(torch.load(tmp_path / "weights.pt"))
    inputs = case.feed(BATCH, device=device)
    assert_identical(case.call(other, **inputs), case.call(saved, **inputs))


@each(WITH_VARIANTS)
@pytest.mark.parametrize("device", ["cpu", "meta", pytest.param("cuda", marks=NEEDS_CUDA)])
def test_device_and_dtype_arguments_reach_every_tensor(case, device):
    module = case.construct(BATCH, device=device, dtype=torch.float64)
    result = case.run(module, case.feed(BATCH, device=device))
    floats = [x for x in tensors_of([module.state_dict(), result]) if x.is_floating_point()]
    assert {(x.device.type, x.dtype) for x in floats} == {(device, torch.float64)}
    expected = case.evaluate(BATCH)["outputs"]
    assert [x.shape for x in result["outputs"]] == [x.shape for x in expected]


@each(WITH_VARIANTS)
def test_every_parameter_gets_a_gradient(case):
    gradients = case.evaluate(BATCH)["gradients"]
    assert {name for name, x in gradients.items() if not x.any()} <= case.inputs(BATCH).keys()


@on_each_device
@each(CASES)
def test_each_dropout_acts_in_training_and_nothing_else_does(case, device):
    names = [name for name in inspect.signature(case.kind.__init__).parameters if "dropout" in name]
    inputs = case.feed(BATCH, device=device)

    def training_differs(**rates):
        module = case.build(BATCH, device=device, **dict.fromkeys(names, 0.0) | rates)
        outputs = [tensors_of(case.call(module.train(mode), **inputs))[0] for mode in (True, False)]
        return not torch.allclose(*outputs)

    assert not training_differs()
    assert [name for name in names if training_differs(**{name: 0.5})] == names


@each(CASES)
def test_an_input_with_wrong_axes_is_named_with_the_shapes_expected_and_received(case):
    module, inputs = case.build(BATCH), case.feed(BATCH)
    for name, tensor in inputs.items():
        wrong = tensor[..., None]
        message = rf"^{name} must have shape \[.+\], got {re.escape(str(list(wrong.shape)))}$"
        with pytest.raises(ValueError, match=message):
            case.call(module, **inputs | {name: wrong})


@each([case for case in CASES if len(case.inputs(BATCH)) > 1])
def test_an_input_for_one_image_is_never_broadcast_over_the_batch(case):
    module, inputs = case.build(BATCH), case.feed(BATCH)
    for name, tensor in inputs.items():
        with pytest.raises(ValueError, match="must have shape"):
            case.call(module, **inputs | {name: tensor[:1]})


@each([case for case in CASES if "mask" in case.inputs(BATCH)])
def test_a_mask_must_be_boolean(case):
    inputs = case.feed(BATCH) | {"mask": BATCH.mask().float()}
    with pytest.raises(TypeError, match="mask must be boolean"):
        case.call(case.build(BATCH), **inputs)
