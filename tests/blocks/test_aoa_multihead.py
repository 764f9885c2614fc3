"""The drop-in and `add_aoa`, against PyTorch's own attention and Transformer."""

import copy
import inspect
import pickle
from itertools import product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import prune

from capblocks import AoABlock, AoAMultiheadAttention, add_aoa
from tests.blocks import equations
from tests.ops.compare import assert_exact, assert_identical, assert_near, leaf, outcome

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*(nested.tensor|mismatched key_padding_mask)"),
    pytest.mark.usefixtures("float64"),
]
PADDING = torch.arange(5) >= torch.tensor([[4], [2], [3]])


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def trained(module):
    """With no parameter left at a value that would hide its misuse."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return module


def transformer(**options):
    return trained(nn.Transformer(8, 2, 2, 2, 16, **{"batch_first": True} | options))


def gates(model):
    return [m.linear.weight for m in model.modules() if isinstance(m, AoABlock)]


def seeded(module, *inputs, **options):
    torch.manual_seed(1)
    return module(*inputs, **options)


def random_mask(kind, *shape):
    """The first key stays visible, since PyTorch gives NaN for a query that sees none."""
    hidden = (torch.rand(shape) < 0.4) & (torch.arange(shape[-1]) > 0)
    return hidden if kind == "boolean" else torch.randn(shape).masked_fill(hidden, -torch.inf)


@pytest.mark.parametrize("method", ["__init__", "forward"])
def test_the_arguments_are_pytorchs(method):
    ours, theirs = (
        [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]
        for function in (getattr(c, method) for c in (AoAMultiheadAttention, nn.MultiheadAttention))
    )
    assert ours == theirs


CONSTRUCTORS = st.fixed_dictionaries(
    dict.fromkeys(["bias", "add_bias_kv", "add_zero_attn", "batch_first"], st.booleans())
    | {"dropout": st.sampled_from([0.0, 0.3])}
    | {"kdim": st.sampled_from([None, 6]), "vdim": st.sampled_from([None, 7])}
)
CALLS = st.fixed_dictionaries(
    dict.fromkeys(["need_weights", "average_attn_weights"], st.booleans())
)
KINDS = st.sampled_from(["boolean", "additive"])


@pytest.mark.parametrize("mask", [None, "2-D", "3-D", "causal"])
@pytest.mark.parametrize("batch", [(3,), ()], ids=["batched", "unbatched"])
@settings(max_examples=30)
@given(options=CONSTRUCTORS, call=CALLS, kind=KINDS, padding=st.none() | KINDS)
def test_a_converted_attention_equals_the_original(mask, batch, options, call, kind, padding):
    original = trained(nn.MultiheadAttention(8, 2, **options))
    inputs = [
        leaf(*((*batch, n) if original.batch_first else (n, *batch)), width, dtype=torch.float64)
        for n, width in [(4, 8), (5, original.kdim), (5, original.vdim)]
    ]
    attn_mask = {
        "2-D": random_mask(kind, 4, 5),
        "3-D": random_mask(kind, 6 if batch else 2, 4, 5),
        "causal": torch.ones(4, 5, dtype=torch.bool).triu(1),
    }
    call = call | {"attn_mask": attn_mask.get(mask), "is_causal": mask == "causal"}
    call["key_padding_mask"] = padding and random_mask(padding, *batch, 5)
    expected = outcome(seeded(original, *inputs, **call), inputs)
    assert_exact(outcome(seeded(add_aoa(original), *inputs, **call), inputs), expected)
    if mask == "causal":
        without_mask = seeded(add_aoa(original), *inputs, **call | {"attn_mask": None})
        assert_exact(outcome(without_mask, inputs), expected)


@pytest.mark.parametrize("options", [{}, {"bias": False, "kdim": 6}, {"add_bias_kv": True}])
def test_a_converted_attention_saves_what_a_new_one_loads(options):
    converted = add_aoa(nn.MultiheadAttention(8, 2, **options))
    new = AoAMultiheadAttention(8, 2, **options)
    new.load_state_dict(converted.state_dict())
    inputs = torch.randn(4, 8), torch.randn(5, new.kdim), torch.randn(5, 8)
    assert_identical(new(*inputs), pickle.loads(pickle.dumps(converted))(*inputs))


@pytest.mark.parametrize("kdim", [None, 96])
def test_new_projections_are_drawn_as_pytorch_draws_them(kdim):
    new = AoAMultiheadAttention(128, 2, kdim=kdim)
    converted = add_aoa(nn.MultiheadAttention(128, 2, kdim=kdim))
    for name in ("query", "key", "value"):
        ours, theirs = new.get_submodule(name), converted.get_submodule(name)
        assert ours.weight.std().item() == pytest.approx(theirs.weight.std().item(), rel=0.03)
        assert_identical(ours.bias, theirs.bias)


@pytest.mark.parametrize("need_weights", [False, True])
def test_a_query_that_sees_no_key_attends_to_zeros(need_weights):
    attention, x = trained(AoAMultiheadAttention(8, 2)), leaf(3, 8, dtype=torch.float64)
    hidden = torch.ones(3, 3, dtype=torch.bool).triu()
    output, weights = attention(x, x, x, attn_mask=hidden, need_weights=need_weights)
    assert_exact(output[0], equations.aoa(attention.aoa, x[0], torch.zeros(8)))
    assert weights is None or weights.sum(-1).tolist() == pytest.approx([0, 1, 1])
    assert outcome(output, [x])["gradients"][0].isfinite().all()


def test_an_additive_mask_can_be_learned():
    original, x, bias = nn.MultiheadAttention(8, 2), torch.randn(5, 8), torch.randn(2, 5, 5)
    bias.requires_grad_()
    ours, theirs = (
        outcome(m(x, x, x, attn_mask=bias, need_weights=False), [bias])
        for m in (add_aoa(original), original)
    )
    assert_exact(ours, theirs)


@pytest.mark.parametrize(
    ("masks", "error", "message"),
    [
        ({"attn_mask": torch.zeros(1, 5)}, ValueError, r"attn_mask must have shape \[5, 5\]"),
        ({"attn_mask": torch.zeros(3, 5, 5)}, ValueError, r"must have shape \[6, 5, 5\]"),
        ({"key_padding_mask": PADDING.long()}, TypeError, "key_padding_mask must be boolean or"),
    ],
)
def test_a_wrong_mask_is_named(masks, error, message):
    x = torch.randn(5, 3, 8)
    with pytest.raises(error, match=message):
        AoAMultiheadAttention(8, 2)(x, x, x, **masks)


@pytest.mark.parametrize("mode", ["train", "eval", "no_grad", "inference_mode", "frozen"])
@pytest.mark.parametrize("options", [{}, {"batch_first": False}, {"norm_first": True}], ids=str)
def test_a_converted_transformer_gives_its_old_outputs_at_the_padding_too(mode, options):
    """The decoder reads the encoder's padding, which PyTorch's nested path fills differently."""
    original = transformer(**options).train(mode == "train").requires_grad_(mode != "frozen")
    converted = add_aoa(copy.deepcopy(original))
    inputs = [torch.randn((3, n, 8) if original.batch_first else (n, 3, 8)) for n in (5, 4)]
    causal = nn.Transformer.generate_square_subsequent_mask(4)
    context = {"no_grad": torch.no_grad, "inference_mode": torch.inference_mode}
    for padding in (None, PADDING, PADDING.flip(1)):
        masks = {"tgt_mask": causal, "src_key_padding_mask": padding}
        with context.get(mode, torch.enable_grad)():
            assert_exact(seeded(converted, *inputs, **masks), seeded(original, *inputs, **masks))


@pytest.mark.parametrize("how", ["add_aoa", "before", "after", "after, in the last layer"])
def test_no_fast_path_of_the_encoder_skips_the_gate(how):
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
    if how == "before":
        layer.self_attn = AoAMultiheadAttention(8, 2, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2)
    if how == "add_aoa":
        add_aoa(encoder)
    elif how != "before":
        for layer in encoder.layers[how != "after" :]:
            layer.self_attn = AoAMultiheadAttention(8, 2, batch_first=True)
    trained(encoder)
    x = torch.randn(3, 5, 8)
    for padding, grad, frozen in product([None, PADDING], [False, True], [False, True]):
        expected = encoder.train()(x, src_key_padding_mask=padding)
        with torch.set_grad_enabled(grad):
            actual = encoder.eval().requires_grad_(not frozen)(x, src_key_padding_mask=padding)
        assert_exact(actual[~PADDING], expected[~PADDING])


@pytest.mark.parametrize("index", [0, 1])
def test_one_gate_of_a_frozen_encoder_has_the_same_gradient_in_eval_mode(index):
    encoder = trained(add_aoa(transformer(dropout=0.0).encoder)).requires_grad_(False)
    gate, x = gates(encoder)[index].requires_grad_(), torch.randn(3, 5, 8)
    training, evaluating = (
        outcome(encoder.train(mode)(x, src_key_padding_mask=PADDING)[~PADDING], [gate])
        for mode in (True, False)
    )
    assert_exact(evaluating, training)


def test_a_converted_encoder_compiles_to_one_graph():
    original, x = transformer().encoder.eval(), torch.randn(3, 5, 8)
    compiled = torch.compile(add_aoa(copy.deepcopy(original)), fullgraph=True, backend="eager")
    assert_exact(*(model(x, src_key_padding_mask=PADDING) for model in (compiled, original)))


def test_a_nested_tensor_with_a_mask_is_refused():
    x = torch.nested.nested_tensor([torch.randn(2, 8), torch.randn(5, 8)])
    with pytest.raises(ValueError, match="nested tensor needs"):
        AoAMultiheadAttention(8, 2, batch_first=True)(x, x, x, PADDING[:2])


def test_the_gates_learn():
    model, x = add_aoa(transformer(dropout=0.0)), torch.randn(3, 5, 8)
    optimizer, losses = torch.optim.Adam(gates(model), 0.01), []
    for _ in range(5):
        optimizer.zero_grad()
        losses.append((model(x, x) - x).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]
    assert len(gates(model)) == 6
    assert all(weight.all() for weight in gates(model))


def test_sharing_is_kept_and_a_second_call_changes_nothing():
    class Subclass(nn.MultiheadAttention):
        pass

    shared = Subclass(8, 2)
    model = nn.ModuleDict({"a": shared, "b": nn.ModuleList([shared, nn.MultiheadAttention(8, 2)])})
    random_state = torch.get_rng_state()
    assert add_aoa(model) is model
    assert torch.equal(torch.get_rng_state(), random_state)
    assert isinstance(model.a, AoAMultiheadAttention)
    assert model.a is model.b[0] is not model.b[1]
    modules = list(model.modules())
    assert list(add_aoa(model).modules()) == modules


@pytest.mark.parametrize("context", [torch.enable_grad, torch.no_grad])
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_device_dtype_mode_and_what_is_frozen_are_kept(device, context):
    original = nn.MultiheadAttention(8, 2, add_bias_kv=True, device=device, dtype=torch.bfloat16)
    original.in_proj_bias.requires_grad = original.out_proj.weight.requires_grad = False
    with context():
        converted = add_aoa(original.eval())
    assert {(p.device.type, p.dtype) for p in converted.parameters()} == {(device, torch.bfloat16)}
    assert not any(module.training for module in converted.modules())
    frozen = {name for name, p in converted.named_parameters() if not p.requires_grad}
    assert frozen == {"query.bias", "key.bias", "value.bias", "aoa.linear.weight"}


def test_a_converted_transformer_follows_the_original_under_autocast():
    original, x = transformer().float().eval(), torch.randn(3, 5, 8).float()
    masks = {"tgt_mask": random_mask("additive", 5, 5).float(), "tgt_key_padding_mask": PADDING}
    expected = original(x, x, **masks)
    with torch.autocast("cpu", torch.bfloat16):
        assert_near(add_aoa(original)(x, x, **masks), expected, torch.bfloat16)


def own_forward(model):
    class SelfAttention(nn.MultiheadAttention):
        def forward(self, x):
            return super().forward(x, x, x)[0]

    model[1] = SelfAttention(8, 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (own_forward, "can't convert 1: it has a forward of its own"),
        (lambda m: prune.identity(m[1], "in_proj_weight"), "1: it would lose in_proj_weight_mask"),
        (lambda m: setattr(m[1], "out_proj", m[0].out_proj), "0: it shares out_proj"),
        (lambda m: setattr(m[2], "bias", m[1].in_proj_bias), "1: it shares in_proj_bias"),
    ],
)
def test_an_attention_that_would_lose_something_is_refused_and_nothing_changes(change, message):
    model = nn.ModuleList([*(nn.MultiheadAttention(8, 2) for _ in range(2)), nn.Linear(8, 24)])
    change(model)
    modules = list(model.modules())
    with pytest.raises(ValueError, match=message):
        add_aoa(model)
    assert list(model.modules()) == modules


def test_a_model_without_attention_is_refused():
    with pytest.raises(ValueError, match=r"Linear has no nn\.MultiheadAttention"):
        add_aoa(nn.Linear(2, 2))


@pytest.mark.parametrize("bias", [False, True])
def test_a_block_from_a_projection_gives_that_projection(bias):
    projection, attended = nn.Linear(6, 8, bias), torch.randn(3, 6)
    block = AoABlock.from_projection(projection)
    assert_exact(block(torch.randn(3, 8), attended), projection(attended))
    with pytest.raises(TypeError, match=r"must be an nn\.Linear, got Conv1d"):
        AoABlock.from_projection(nn.Conv1d(6, 8, 1))
