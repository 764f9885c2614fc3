"""The weights that come back are those that the model used for the words that come back."""

import pytest
import torch

from capblocks import AttentiveCaptioner, sample, teacher_force
from capblocks.models import AoANet, ContextAwareCaptioner
from capblocks.ops.trees import map_tensors
from capblocks.tokens import BOS, EOS, PAD
from tests.blocks import equations as blocks
from tests.decoding.toy import (
    DECODERS,
    MODELS,
    Toy,
    captions_of,
    tiny_inputs,
    tiny_model,
    toy_images,
)
from tests.models import equations

every_decoder = pytest.mark.parametrize("decode", DECODERS.values(), ids=DECODERS)


class Telling(Toy):
    """Its weights are the logits, from which a word's log-probability can be read back."""

    def step_with_attention(self, tokens, state, memory):
        hidden, state = self.step(tokens, state, memory)
        return hidden, state, {"logits": self.head(hidden), "read": tokens}


def weights_by_the_equations(model, caption, V, triplets, monkeypatch):
    """For one image without padding, noted while the papers' equations run along the caption."""
    noted = {}

    def note(equation, names):
        original = getattr(blocks, equation)

        def noting(block, *args, **options):
            weights = original(block, *args, **options)
            noted.setdefault(names.get(block), []).append(weights)
            return weights

        patch.setattr(blocks, equation, noting)

    words = [BOS, *caption[:-1]]
    with monkeypatch.context() as patch:
        if isinstance(model, ContextAwareCaptioner):
            note("region_weights", {model.regions: "regions"})
            note("relation_weights", {model.relations: "alpha"})
            note("adapter_weights", {model.adapter: "m"})
            equations.context_aware(model, words, V)
            beta, alpha, m = (torch.stack(noted[name]) for name in ("regions", "alpha", "m"))
            balance = torch.stack([m[:, 0], 1 - m[:, 0]], 1)
            pairs = torch.einsum("ti,thij->tij", m[:, 1:], alpha) / alpha.shape[1]
            return {"regions": beta.mean(1), "pairs": pairs, "balance": balance}
        names = dict(zip(model.decoder.attentions, ("regions", "triplets"), strict=False))
        note("aoa_weights", names)
        if isinstance(model, AoANet):
            equations.aoanet(model, words, V, layers=1)
        else:
            equations.scene_graph_aoa(model, words, V, triplets[..., None], ordered=True)
        return {name: torch.stack(noted[name]).mean(1) for name in names.values()}


@every_decoder
@pytest.mark.parametrize("kind", MODELS)
@torch.no_grad()
def test_the_reference_models_give_the_weights_of_their_equations(kind, decode, monkeypatch):
    model, inputs = tiny_model(kind).double(), tiny_inputs(padding=1, dtype=torch.float64)
    model.head.weight *= 8  # so that the state decides the words, and beams change places
    decoded = decode(model, inputs, max_length=5, min_length=2, return_attention=True)
    for b, captions in enumerate(captions_of(decoded)):
        image = inputs.features[b, inputs.mask[b]], inputs.triplets[b, :-1]
        for g, caption in enumerate(captions[:2]):
            expected = weights_by_the_equations(model, caption, *image, monkeypatch)
            assert decoded.attention.keys() == expected.keys()
            for name, real in expected.items():
                padded = torch.zeros_like(decoded.attention[name][b, g])
                padded[tuple(map(slice, real.shape))] = real
                torch.testing.assert_close(decoded.attention[name][b, g], padded)


@every_decoder
def test_weights_follow_their_words_as_beams_move_and_captions_finish(decode):
    model, images = Telling(), toy_images(16)
    decoded = decode(model, images, max_length=6, return_attention=True)
    assert len(decoded.mask.sum(-1).unique()) > 1
    for b, captions in enumerate(captions_of(decoded)):
        for g, caption in enumerate(captions):
            read, logits = (decoded.attention[name][b, g] for name in ("read", "logits"))
            expected = [model.logits_after(images[b], caption[:t]) for t in range(len(caption))]
            assert read[: len(caption)].tolist() == [BOS, *caption[:-1]]
            torch.testing.assert_close(logits[: len(caption)], torch.stack(expected))
            assert not logits[len(caption) :].any()


@every_decoder
@pytest.mark.parametrize("kind", MODELS)
def test_asking_changes_nothing_else_and_not_asking_computes_none(kind, decode, monkeypatch):
    model, inputs = tiny_model(kind), tiny_inputs()
    torch.manual_seed(0)
    asked = decode(model, inputs, max_length=4, return_attention=True)
    monkeypatch.delattr(kind, "step_with_attention")
    torch.manual_seed(0)
    plain = decode(model, inputs, max_length=4)
    assert plain.attention is None
    torch.testing.assert_close(asked[:4], plain[:4], rtol=0, atol=0)


@every_decoder
@pytest.mark.parametrize("kind", MODELS)
def test_no_value_is_read_on_the_host(kind, decode):
    model, inputs = tiny_model(kind, device="meta"), tiny_inputs(device="meta")
    decoded = decode(model, inputs, max_length=2, return_attention=True)
    assert decoded.attention["regions"].shape == (*decoded.tokens.shape, 5)


def test_samples_under_dropout_get_the_weights_that_drew_them():
    model = Telling()
    model.mix = torch.nn.Sequential(model.mix, torch.nn.Dropout())
    drawn = sample(model, toy_images(4), 3, unk=None, return_attention=True)
    logits = drawn.attention["logits"].index_fill(-1, torch.tensor([PAD, BOS]), -torch.inf)
    log_probs = logits.log_softmax(-1).take_along_dim(drawn.tokens[..., None], -1)[..., 0]
    torch.testing.assert_close(log_probs[drawn.mask], drawn.log_probs[drawn.mask])


@pytest.mark.parametrize("kind", MODELS)
def test_teacher_forcing_a_decoded_caption_gives_its_weights_again(kind):
    model, inputs = tiny_model(kind), tiny_inputs()
    drawn = sample(model, inputs, 3, max_length=5, return_attention=True)
    hidden, attention = teacher_force(model, inputs, drawn.tokens, return_attention=True)
    torch.testing.assert_close(attention, drawn.attention)
    torch.testing.assert_close(hidden, teacher_force(model, inputs, drawn.tokens))


def test_attention_goes_with_a_trace_and_scheduled_sampling_and_passes_over_unroll():
    model, captions = Telling(), torch.tensor([[[4, 5, EOS], [6, EOS, PAD]]])
    model.unroll = None
    for chance in 0, 0.5:
        options = {"return_attention": True, "scheduled_sampling": chance}
        hidden, attention, states = teacher_force(
            model, toy_images(1), captions, trace=lambda state: state, **options
        )
        torch.testing.assert_close(states, hidden)
        torch.testing.assert_close(attention["logits"][0, 0], model.head(hidden)[0, 0])
    assert len(teacher_force(model, toy_images(1), captions, return_attention=True)) == 2


def test_recomputed_weights_have_the_same_gradients():
    gradients = []
    for limit in 0, 2**24:
        model = tiny_model(ContextAwareCaptioner, recompute_above=limit)
        captions = torch.tensor([4, 5, EOS]).expand(4, 1, 3)
        _, attention = teacher_force(model, tiny_inputs(), captions, return_attention=True)
        sum(map_tensors(lambda w: w.square().sum(), attention).values()).backward()
        gradients.append([block.score.weight.grad for block in (model.regions, model.relations)])
    assert all(gradient.any() for gradient in gradients[0])
    torch.testing.assert_close(*gradients)


def test_a_model_without_relations_has_region_weights_alone():
    model = tiny_model(ContextAwareCaptioner, relations=False)
    assert set(sample(model, tiny_inputs(), return_attention=True).attention) == {"regions"}


@every_decoder
def test_a_missing_or_faulty_method_is_explained(decode):
    model, images = Toy(), toy_images(2)
    assert isinstance(Telling(), AttentiveCaptioner)
    assert not isinstance(model, AttentiveCaptioner)
    with pytest.raises(TypeError, match="Toy to have a method step_with_attention"):
        decode(model, images, return_attention=True)
    model.step_with_attention = model.step
    with pytest.raises(TypeError, match="a dictionary of weights"):
        decode(model, images, return_attention=True)
    model.step_with_attention = lambda *args: (*model.step(*args), {"regions": torch.ones(9)})
    with pytest.raises(ValueError, match=r"weights\['regions'\] must have shape \[2, .*got \[9\]"):
        decode(model, images, return_attention=True)
