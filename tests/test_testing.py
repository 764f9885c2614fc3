import runpy
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from capblocks.testing import check_captioner
from examples import custom_captioner
from examples.custom_captioner import AttentiveGRU
from tests.decoding.toy import MODELS, tiny_inputs, tiny_model

FEATURES = tiny_inputs().features


class Sound(nn.Module):
    """Obeys the protocol. Each broken captioner below is one mistake away from it."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.project, self.embed = nn.Linear(6, 8), nn.Embedding(12, 8)
        self.dropout, self.head = nn.Dropout(), nn.Linear(8, 12)

    def encode(self, inputs):
        return {"image": self.project(inputs).mean(1)}

    def start(self, memory, groups):
        return {"h": memory["image"].new_zeros(len(memory["image"]), groups, 8)}

    def step(self, tokens, state, memory):
        h = (self.embed(tokens) + state["h"] + memory["image"][:, None]).tanh()
        return self.dropout(h), {"h": h}


class CachingTransformer(Sound):
    """Its state grows, starts empty, counts in plain Python, and changes the order of its keys."""

    def start(self, memory, groups):
        return {"position": 0, "keys": None}

    def step(self, tokens, state, memory):
        x = self._inputs(tokens[..., None], memory, state["position"])
        keys = x if state["keys"] is None else torch.cat([state["keys"], x], 2)
        hidden = F.scaled_dot_product_attention(x, keys, keys)[:, :, 0]
        return hidden, {"keys": keys, "position": state["position"] + 1}

    def unroll(self, tokens, memory):
        x = self._inputs(tokens, memory, torch.arange(tokens.shape[-1])[:, None])
        return F.scaled_dot_product_attention(x, x, x, is_causal=True)

    def _inputs(self, tokens, memory, position):
        return self.embed(tokens) + memory["image"][:, None, None] + position / 4


@dataclass(slots=True)
class Box:
    content: object


def after(method, change):
    """A ``Sound`` in which ``change(model, result, *arguments)`` replaces a method's result."""

    def changed(self, *arguments):
        return change(self, getattr(Sound, method)(self, *arguments), *arguments)

    return type("Changed", (Sound,), {method: changed})


def with_memory(change):
    return after("encode", lambda model, memory, inputs: change(memory))


def with_state(change):
    return after("start", lambda model, state, *_: change(state))


def with_hidden(change):
    return after("step", lambda model, result, *_: (change(result[0]), result[1]))


def with_next_state(change):
    return after("step", lambda model, result, *_: (result[0], change(result[1])))


class NoStart(Sound):
    start = None


class StackedHead(Sound):
    def __init__(self):
        super().__init__()
        self.head = nn.Sequential(self.head)


class KeepsMemory(Sound):
    def encode(self, inputs):
        self.memory = super().encode(inputs)
        return self.memory

    def step(self, tokens, state, memory):
        return super().step(tokens, state, self.memory)


class KeepsState(Sound):
    def start(self, memory, groups):
        self.state = super().start(memory, groups)
        return self.state

    def step(self, tokens, state, memory):
        hidden, self.state = super().step(tokens, self.state, memory)
        return hidden, self.state


class KeepsGroupsInState(Sound):
    def start(self, memory, groups):
        return super().start(memory, groups) | {"groups": groups}

    def step(self, tokens, state, memory):
        hidden, new = super().step(tokens, state, memory)
        return hidden.view(len(hidden), state["groups"], 8), state | new


class ReusesItsDictionary(Sound):
    def step(self, tokens, state, memory):
        hidden, new = super().step(tokens, state, memory)
        state.update(new)
        return hidden, state


class FadesMemory(Sound):
    def step(self, tokens, state, memory):
        memory["image"].mul_(0.9)
        return super().step(tokens, state, memory)


class IgnoresTokens(Sound):
    def step(self, tokens, state, memory):
        return super().step(tokens * 0, state, memory)


class PeeksAhead(CachingTransformer):
    def unroll(self, tokens, memory):
        return super().unroll(tokens.roll(-1, -1), memory)


class UnrollsOnlyThreeCaptions(CachingTransformer):
    def unroll(self, tokens, memory):
        return super().unroll(tokens, memory) * tokens.shape[1] / 3


BROKEN = {
    "no start": (NoStart, "has encode, start, step and a head.*no method start"),
    "stacked head": (StackedHead, "head is a Sequential, not an nn.Linear"),
    "failing encode": (with_memory(lambda m: m["typo"]), "encode runs.*KeyError: 'typo'"),
    "boxed memory": (with_memory(Box), "held in tuples.*memory is a Box with a tensor inside"),
    "boxed state": (
        with_state(lambda s: s | {"past": SimpleNamespace(keys=[s["h"]])}),
        r"held in tuples.*state\['past'\] is a SimpleNamespace",
    ),
    "memory without B": (
        with_memory(lambda m: m | {"table": torch.ones(9, 8)}),
        r"memory is \[B, ...\].*memory\['table'\] has shape \[9, 8\]",
    ),
    "transposed memory": (
        with_memory(lambda m: {"image": m["image"].T}),
        r"memory\['image'\] has shape \[8, 4\], which should begin with \[4\]",
    ),
    "flat state": (
        with_state(lambda s: {"h": s["h"].flatten(0, 1)}),
        r"state is \[B, G, ...\].*state\['h'\] has shape \[12, 8\]",
    ),
    "swapped state": (
        with_next_state(lambda s: {"h": s["h"].transpose(0, 1)}),
        r"state\['h'\] has shape \[3, 4, 8\], which should begin with \[4, 3\]",
    ),
    "new key": (
        with_next_state(lambda s: s | {"extra": s["h"]}),
        r"keeps its structure.*state\['extra'\]",
    ),
    "no next state": (after("step", lambda model, result, *_: result[0]), "Tensor, not a pair"),
    "logits for hidden": (
        after("step", lambda model, result, *_: (model.head(result[0]), result[1])),
        r"hidden must have shape \[4, 3, 8\], got \[4, 3, 12\]",
    ),
    "nan": (with_hidden(torch.log), "finite.*hidden holds NaN"),
    "dropout in eval": (with_hidden(F.dropout), "eval mode is deterministic"),
    "kept memory": (KeepsMemory, r"kept on the module.*states\[0\]\['h'\]"),
    "kept state": (KeepsState, "kept on the module"),
    "updated dictionary": (ReusesItsDictionary, r"in place.*state\['h'\] changed"),
    "faded memory": (FadesMemory, r"in place.*memory\['image'\] changed"),
    "batch statistics": (
        with_memory(lambda m: {"image": m["image"] - m["image"].mean(0)}),
        r"images don't affect each other.*memory\['image'\]",
    ),
    "mixed images": (with_hidden(lambda h: h + h.roll(1, 0) / 100), "images don't affect"),
    "squeezed": (with_hidden(torch.squeeze), "images don't affect.*keeping one.*must have shape"),
    "mixed captions": (
        with_next_state(lambda s: {"h": s["h"].cumsum(1)}),
        r"captions of an image don't affect each other.*states\[0\]\['h'\]",
    ),
    "remembered G": (KeepsGroupsInState, "rows can be reordered, repeated and dropped"),
    "deaf": (IgnoresTokens, "depends on the tokens"),
    "blind": (with_memory(lambda m: {"image": m["image"] * 0}), "depends on the image"),
    "peeking unroll": (PeeksAhead, "unroll agrees with stepping"),
    "detached": (
        with_memory(lambda m: {"image": m["image"].detach()}),
        "gradients reach.*model.project.weight affects the output but gets no gradient",
    ),
    "nan gradient": (
        with_hidden(lambda h: h + (0 * h).abs().sqrt()),
        "gradients reach.*model.project.weight gets NaN",
    ),
    "unroll for one G": (UnrollsOnlyThreeCaptions, "greedy runs and agrees with teacher forcing"),
}


@pytest.mark.parametrize(("kind", "message"), BROKEN.values(), ids=BROKEN)
def test_names_the_broken_rule_and_the_offending_leaf(kind, message):
    with pytest.raises(AssertionError, match=f"(?s)^Broken rule: .*{message}"):
        check_captioner(kind(), FEATURES)


def test_catches_a_model_that_reads_padding():
    with pytest.raises(AssertionError, match=r"(?s)padding never changes.*memory\['image'\]"):
        check_captioner(Sound(), FEATURES, padded=F.pad(FEATURES, (0, 0, 0, 2)))


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_passes_the_reference_models(kind, dtype):
    model = tiny_model(kind, dtype=dtype).train()
    assert check_captioner(model, tiny_inputs(0, dtype), padded=tiny_inputs(3, dtype)) is None


@pytest.mark.parametrize("images", [2, 3, 4])
@pytest.mark.parametrize("kind", [Sound, CachingTransformer, lambda: AttentiveGRU(12, 6)])
def test_passes_sound_models_of_other_designs(kind, images):
    assert check_captioner(kind(), FEATURES[:images]) is None


@pytest.mark.parametrize(
    "context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_passes_under_any_autograd_or_autocast_mode(context):
    model = AttentiveGRU(12, 6)
    with context():
        assert check_captioner(model, FEATURES + 1) is None


def test_passes_unused_and_frozen_parameters_and_other_special_ids():
    model = Sound()
    model.second_head = nn.Linear(8, 2)
    model.project.requires_grad_(False)
    assert check_captioner(model, FEATURES, bos=0, eos=0, pad=0, unk=None) is None


@pytest.mark.parametrize("inputs", [[FEATURES[0], FEATURES[1, :3]], Box(FEATURES)])
def test_passes_inputs_that_cannot_be_taken_apart(inputs):
    model = Sound()
    model.encode = lambda inputs: {
        "image": torch.stack([model.project(x).mean(0) for x in getattr(inputs, "content", inputs)])
    }
    assert check_captioner(model, inputs) is None


def test_checks_an_object_that_is_not_a_module():
    inner = Sound()
    methods = {name: getattr(inner, name) for name in ("encode", "start", "step", "head")}
    model = SimpleNamespace(networks=[inner], **methods)
    check_captioner(model, FEATURES)
    assert inner.training
    model.encode = torch.no_grad()(inner.encode)
    with pytest.raises(AssertionError, match=r"model.networks\[0\].project.weight affects"):
        check_captioner(model, FEATURES)


def test_asks_for_more_than_one_image():
    with pytest.raises(ValueError, match="pass at least 2 images"):
        check_captioner(Sound(), FEATURES[:1])


def test_the_tolerance_can_be_set():
    model = with_hidden(lambda h: h + h.mean(0) / 100)()
    check_captioner(model, FEATURES, tolerance=0.1)
    with pytest.raises(AssertionError, match="images don't affect each other"):
        check_captioner(model, FEATURES)


@pytest.mark.parametrize("passes", [True, False])
def test_leaves_modes_weights_gradients_and_the_random_state_alone(passes):
    model = Sound() if passes else BROKEN["detached"][0]()
    model.embed.eval()
    model.unused = nn.Linear(2, 2)
    model.head.bias.grad = torch.ones(12)

    def snapshot():
        modes = [module.training for module in model.modules()]
        weights = [parameter.detach().clone() for parameter in model.parameters()]
        gradients = [None if x.grad is None else x.grad.clone() for x in model.parameters()]
        return modes, weights, gradients, torch.get_rng_state()

    before = snapshot()
    with nullcontext() if passes else pytest.raises(AssertionError):
        check_captioner(model, FEATURES)
    torch.testing.assert_close(snapshot(), before, rtol=0, atol=0)


def test_the_example_runs_and_fits_in_forty_lines(capsys):
    runpy.run_path(custom_captioner.__file__, run_name="__main__")
    assert capsys.readouterr().out.startswith("tensor(")
    assert len(Path(custom_captioner.__file__).read_text().splitlines()) <= 40
