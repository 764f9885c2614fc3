"""Meta tensors hold no values, so whatever runs on them never waits for a GPU's."""

import pytest
import torch
from torch._subclasses import FakeTensorMode

from capblocks import sample, teacher_force
from capblocks.ops.trees import tensors_of
from capblocks.tuned import static_shapes
from tests.decoding.toy import DECODERS, MODELS, Toy, tiny_inputs, tiny_model, toy_images

RULES = {"max_length": 3, "min_length": 1, "no_repeat_ngram": 2, "banned": [4], "bad_endings": [5]}


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("decode", DECODERS.values(), ids=DECODERS)
def test_decoding_never_reads_a_value(kind, decode):
    decoded = decode(tiny_model(kind, device="meta"), tiny_inputs(device="meta"), **RULES)
    assert all(tensor.is_meta for tensor in tensors_of(decoded))
    assert decoded.tokens.shape[::2] == (4, 3)


def test_truncated_sampling_and_its_backward_never_read_a_value():
    model, images = Toy().to("meta"), toy_images(2).to("meta")
    sample(model, images, 2, temperature=2, top_k=3, top_p=0.9, **RULES).scores.sum().backward()
    assert model.embed.weight.grad.is_meta


@pytest.mark.parametrize("chance", [0, 0.5])
def test_teacher_forcing_never_reads_a_value(chance):
    model, images = Toy().to("meta"), toy_images(2).to("meta")
    captions = torch.empty(2, 3, 4, dtype=torch.long, device="meta")
    assert teacher_force(model, images, captions, scheduled_sampling=chance).shape == (2, 3, 4, 8)


@pytest.mark.parametrize("decode", [DECODERS["greedy"], DECODERS["beam"]], ids=["greedy", "beam"])
def test_stopping_early_on_the_cpu_changes_nothing(decode):
    model, images = Toy(), toy_images(6)
    model.head.bias.data[2] += 3
    early = decode(model, images)
    assert not early.mask[..., -1].any()
    with static_shapes():
        torch.testing.assert_close(decode(model, images), early)


@pytest.mark.parametrize("kind", MODELS)
@torch.no_grad()
def test_a_step_compiles_to_one_graph(kind):
    model = tiny_model(kind)
    memory = model.encode(tiny_inputs())
    arguments = torch.randint(12, (4, 2)), model.start(memory, 2), memory
    compiled = torch.compile(model.step, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*arguments), model.step(*arguments))


@pytest.mark.parametrize("decode", DECODERS.values(), ids=DECODERS)
def test_the_default_device_and_earlier_fake_calls_change_nothing(decode):
    model, images, found = Toy(vocab_size=600), toy_images(6), []
    model.head.bias.data[2] += 5
    with FakeTensorMode(allow_non_fake_inputs=True):
        decode(model, images.clone(), max_length=1, banned=[77])
    for device in "cpu", "meta":
        torch.manual_seed(0)
        with torch.device(device):
            tokens = decode(model, images, banned=[77]).tokens
            found.append([tokens, teacher_force(model, images, tokens)])
    torch.testing.assert_close(*found)
