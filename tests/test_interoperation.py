"""Every block and model under PyTorch's and PEFT's tools, at a real width, tuned and not.

Each tool amounts to some effective weights. The float32 module under the tool is compared, in
values and gradients, with the printed equations on those weights in float64.
"""

import copy
import inspect
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import count

import pytest
import torch
from peft import LoraConfig, inject_adapter_in_model
from torch import nn
from torch.func import functional_call, grad, jacrev, vmap
from torch.nn.utils import parameters_to_vector, prune, vector_to_parameters
from torch.utils.checkpoint import checkpoint, set_checkpoint_early_stop

from capblocks import beam_search, greedy, recurrence
from capblocks.models import Inputs
from tests.blocks.batches import Batch
from tests.blocks.cases import each, leaves
from tests.blocks.registry import BLOCK_VARIANTS, BLOCKS, TRIPLET_ENCODER
from tests.models.registry import MODEL_VARIANTS, MODELS
from tests.ops.compare import assert_near, joined, outcome, probe

pytestmark = pytest.mark.filterwarnings(
    "ignore:There is a performance drop", "ignore:.*quantiz.*deprecated"
)

CASES = [*BLOCKS, TRIPLET_ENCODER.having(aggregation="lstm"), *MODELS]
WIDE = Batch(
    real=((True, True, True), (False, True, True)),
    lengths=((3, 1), (2, 0)),
    dim=128,
    feature_dim=256,
    query_dim=192,
    vocab=160,
)
OTHER = replace(WIDE, real=WIDE.real[::-1], lengths=WIDE.lengths[::-1], seed=1)
each_kind_of_checkpoint = pytest.mark.parametrize(
    "reentrant", [False, True], ids=["non-reentrant", "reentrant"]
)


@pytest.fixture(params=[nullcontext, recurrence], ids=["plain", "recurrence"])
def context(request):
    return request.param


class Subject(nn.Module):
    """A case's module as a function of positional tensors, with all its outputs in one vector."""

    def __init__(self, case, call=None):
        super().__init__()
        self.case, self.call = case, call or case.call
        self.block = case.build(WIDE, torch.float32)
        self.inputs = case.feed(WIDE, torch.float32)

    def forward(self, *inputs):
        named = dict(zip(self.inputs, inputs or self.inputs.values(), strict=True))
        outputs = self.call(self.block, **named)
        outputs = outputs if isinstance(outputs, tuple) else [outputs]
        return torch.cat([x.flatten() for x in outputs if x.is_floating_point()])

    def weights(self):
        return dict(self.named_parameters())

    def leaves(self):
        return {name: x for name, x in leaves(self, self.inputs).items() if x.requires_grad}

    def layers(self, kind=nn.Module):
        """Those that have parameters of their own."""
        found = ((name, m) for name, m in self.named_modules() if isinstance(m, kind))
        return {name: m for name, m in found if list(m.parameters(recurse=False))}

    def expected(self, weights=None, inputs=None):
        """By the equations, as a differentiable function of these weights and inputs."""
        literal = Subject(self.case, partial(self.case.literal, **self.case.options))
        weights = {name: x.double() for name, x in (weights or self.weights()).items()}
        inputs = [
            x.double() if x.is_floating_point() else x for x in inputs or self.inputs.values()
        ]
        return functional_call(literal, weights, tuple(inputs), strict=True)

    def assert_follows(self, output, weights=None):
        wanted = self.leaves()
        assert_near(
            joined(outcome(output, wanted)), joined(outcome(self.expected(weights), wanted))
        )


def flat(tensors):
    return torch.cat([x.flatten() for x in tensors])


def few(output):
    """Three numbers that depend on every output, for a Jacobian of three rows."""
    return torch.stack([probe(output[start::3]) for start in range(3)])


@each(CASES)
def test_values_and_gradients_follow_the_equations(case, context):
    subject = Subject(case)
    with context():
        subject.assert_follows(subject())  # here, the backward pass is inside too


@each(BLOCKS + BLOCK_VARIANTS + MODELS + MODEL_VARIANTS)
def test_every_layer_is_called(case, context):
    subject, called = Subject(case), set()
    for name, layer in subject.layers().items():
        layer.register_forward_hook(lambda *_, name=name: called.add(name))
    with context():
        subject()
    assert called == subject.layers().keys()


@each(CASES)
def test_hooks_take_effect(case, context):
    """Scaling a layer's output scales its parameters, and a cell's input its input weights."""
    subject = Subject(case)
    weights = subject.weights()
    for index, (name, layer) in enumerate(subject.layers().items()):
        scale = 0.8 + 0.01 * index
        if isinstance(layer, nn.RNNCellBase):
            layer.register_forward_pre_hook(lambda _, x, scale=scale: (scale * x[0], *x[1:]))
            scaled = ["weight_ih"]
        else:
            layer.register_forward_hook(lambda _, x, output, scale=scale: scale * output)
            scaled = dict(layer.named_parameters())
        weights |= {f"{name}.{key}": scale * getattr(layer, key) for key in scaled}
    with context():
        output = subject()
    subject.assert_follows(output, weights)


@each(CASES)
def test_lora_takes_effect_on_each_linear_layer(case, context):
    subject = Subject(case)
    weights, names = subject.weights(), list(subject.layers(nn.Linear))
    config = LoraConfig(r=2, lora_alpha=1, target_modules=names, init_lora_weights=False)
    inject_adapter_in_model(config, subject)
    for name in names:
        layer = subject.get_submodule(name)
        update = layer.lora_B.default.weight @ layer.lora_A.default.weight / 2
        weights[f"{name}.weight"] = weights[f"{name}.weight"] + update
    with context():
        output = subject()
    subject.assert_follows(output, weights)


@each(CASES)
def test_pruning_takes_effect_and_follows_the_weights(case, context):
    subject = Subject(case)
    weights = subject.weights()
    for name, weight in weights.items():
        if weight.ndim == 2:
            path, _, key = name.rpartition(".")
            kept = torch.rand_like(weight) < 0.7
            prune.custom_from_mask(subject.get_submodule(path), key, kept)
            with torch.no_grad():
                weight *= 1.1  # as an optimiser would, so that the masked copy is out of date
            weights[name] = weight * kept
    with context():
        output = subject()
    subject.assert_follows(output, weights)


@each(CASES)
def test_weights_may_change_between_calls(case, context):
    subject, outputs, expected = Subject(case), [], []
    halved = parameters_to_vector(subject.parameters()).detach() / 2
    with context(), torch.no_grad():
        subject()
        for change in (
            lambda: [weight.data.mul_(0.9) for weight in subject.parameters()],
            lambda: vector_to_parameters(halved, subject.parameters()),
        ):
            change()
            outputs.append(subject())
            expected.append(copy.deepcopy(subject.weights()))
    assert_near(outputs, [subject.expected(weights) for weights in expected])


@each(CASES)
def test_functional_call_uses_the_weights_that_it_is_given(case, context):
    subject = Subject(case)
    weights = {name: nn.Parameter(0.9 * weight) for name, weight in subject.weights().items()}
    with context():
        subject()
        output = functional_call(subject, weights, ())
    assert_near(*(joined(outcome(x, weights)) for x in (output, subject.expected(weights))))


@each(CASES)
def test_vmap_of_grad_gives_each_batch_its_own_gradient(case, context):
    subject = Subject(case)
    batches = [tuple(case.feed(batch, torch.float32).values()) for batch in (WIDE, OTHER)]

    def loss(weights, *inputs):
        output = functional_call(subject, weights, inputs)
        return probe(output), output

    stacked = [torch.stack(pair) for pair in zip(*batches, strict=True)]
    with context():
        mapped = vmap(partial(grad(loss, has_aux=True), subject.weights()))
        gradients, outputs = mapped(*stacked)
    for index, inputs in enumerate(batches):
        expected = joined(outcome(subject.expected(inputs=inputs), subject.weights()))
        assert_near((outputs[index], flat(x[index] for x in gradients.values())), expected)


@each(CASES)
def test_jacrev_jacobian_and_batched_gradients_give_the_jacobian(case, context):
    subject, basis = Subject(case), torch.eye(3, dtype=torch.float64)
    names, weights = zip(*subject.named_parameters(), strict=True)

    def function(*weights):
        return few(functional_call(subject, dict(zip(names, weights, strict=True)), ()))

    with context():
        jacobians = [
            jacrev(function, tuple(range(len(weights))))(*weights),
            torch.autograd.functional.jacobian(function, weights, vectorize=True),
            torch.autograd.grad(few(subject()), weights, basis, is_grads_batched=True),
        ]
    for row, number in enumerate(few(subject.expected())):
        expected = flat(torch.autograd.grad(number, weights, retain_graph=True))
        assert_near([flat(x[row] for x in jacobian) for jacobian in jacobians], [expected] * 3)


def checkpointed(reentrant, function, *inputs):
    start = torch.zeros((), requires_grad=True)  # without one, a re-entrant kind has no backward
    return checkpoint(lambda _, *x: function(*x), start, *inputs, use_reentrant=reentrant)


@each(CASES)
@each_kind_of_checkpoint
@pytest.mark.parametrize("part", ["whole", "some-calls"])
def test_checkpointing_changes_no_gradient(case, part, reentrant, context):
    subject = Subject(case)

    def every_other_call(forward, calls, x):
        return forward(x) if next(calls) % 2 else checkpointed(reentrant, forward, x)

    if part == "some-calls":
        for layer in subject.layers((nn.Linear, nn.Embedding)).values():
            layer.forward = partial(every_other_call, layer.forward, count())
    with context():
        output = checkpointed(reentrant, subject) if part == "whole" else subject()
    probe(output).backward()
    expected = joined(outcome(subject.expected(), subject.leaves()))
    assert_near((output, flat(x.grad for x in subject.leaves().values())), expected)


@each([case for case in CASES if "dropout" in inspect.signature(case.kind).parameters])
@each_kind_of_checkpoint
def test_a_checkpoint_draws_the_same_dropout_when_it_runs_again(case, reentrant, context):
    subject, outputs = Subject(case.having(dropout=0.5)).train(), []
    subject.register_forward_hook(lambda _, x, output: outputs.append(output.detach()))
    with context(), set_checkpoint_early_stop(False):
        output = checkpointed(reentrant, subject)
    probe(output).backward()
    first, again = outputs
    assert_near(again, first)


def quantized(subject):
    kinds = nn.Linear, nn.LSTMCell
    block = torch.ao.quantization.quantize_dynamic(subject.block, set(kinds))
    assert not any(isinstance(module, kinds) for module in block.modules())
    return block


@each(CASES)
def test_int8_quantization_converts_the_layers_and_stays_near(case, context):
    subject = Subject(case)
    expected, subject.block = subject.expected(), quantized(subject)
    with context(), torch.no_grad():
        assert_near(subject(), expected, torch.bfloat16)  # which has 8 bits too


@each(MODELS)
@pytest.mark.parametrize("decode", [greedy, partial(beam_search, beams=2)], ids=["greedy", "beam"])
def test_a_quantized_model_decodes_with_the_logits_of_the_equations(case, decode):
    subject = Subject(case)
    images = {name: x.detach() for name, x in subject.inputs.items() if name != "captions"}
    decoded = decode(quantized(subject), Inputs(**images), max_length=3)
    logits = subject.expected(inputs=(subject.inputs | {"captions": decoded.tokens}).values())
    logits = logits.view(*decoded.tokens.shape, -1)
    # Logits, since the log-probabilities are so nearly uniform that any would pass.
    actual = decoded.log_probs + logits.logsumexp(-1)
    expected = logits.take_along_dim(decoded.tokens[..., None], -1)[..., 0]
    assert_near(actual[decoded.mask], expected[decoded.mask], torch.bfloat16)
