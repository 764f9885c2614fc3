import pytest
import torch
import torch.nn.functional as F

from capblocks import teacher_force
from capblocks.tokens import BOS, EOS, PAD
from tests.decoding.toy import DECODERS, MODELS, Toy, tiny_inputs, tiny_model, toy_images

# Counting EOS. Images finish at different times, and some lack captions.
LENGTHS = torch.tensor([[2, 6, 4], [1, 0, 2], [0, 0, 0], [3, 3, 5]])
POSITIONS = torch.arange(6)
REAL = LENGTHS[..., None] > POSITIONS


@pytest.fixture
def captions():
    words = torch.randint(4, 12, REAL.shape, generator=torch.Generator().manual_seed(0))
    return words.masked_fill(LENGTHS[..., None] - 1 == POSITIONS, EOS).where(REAL, PAD)


def stepped(model, inputs, captions):
    memory = model.encode(inputs)
    state, outputs = model.start(memory, captions.shape[1]), []
    for tokens in F.pad(captions[..., :-1], (1, 0), value=BOS).unbind(-1):
        hidden, state = model.step(tokens, state, memory)
        outputs.append(hidden)
    return torch.stack(outputs, 2)


class Listening(Toy):
    """Keeps the token that it was fed in its state, for ``trace`` to pick."""

    def start(self, memory, groups):
        return super().start(memory, groups), None

    def step(self, tokens, state, memory):
        hidden, state = super().step(tokens, state[0], memory)
        return hidden, (state, tokens)


def fed_tokens(model, images, captions, chance):
    return teacher_force(
        model, images, captions, scheduled_sampling=chance, trace=lambda state: state[1]
    )[1]


@pytest.mark.parametrize("kind", MODELS)
def test_teacher_forcing_matches_stepping_in_values_and_gradients(kind, captions):
    model, inputs = tiny_model(kind, dtype=torch.float64), tiny_inputs(dtype=torch.float64)
    actual = teacher_force(model, inputs, captions)
    expected = stepped(model, inputs, captions) * REAL[..., None]
    torch.testing.assert_close(actual, expected)
    weights = torch.randn(*REAL.shape, 12, dtype=torch.float64)
    torch.testing.assert_close(
        torch.autograd.grad(model.head(actual), model.parameters(), weights),
        torch.autograd.grad(model.head(expected), model.parameters(), weights),
    )


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("decode", DECODERS.values(), ids=DECODERS)
def test_padding_never_changes_a_decoded_caption(kind, decode):
    model, results = tiny_model(kind), []
    for padding in 0, 3:
        torch.manual_seed(0)
        results.append(decode(model, tiny_inputs(padding), max_length=5))
    torch.testing.assert_close(*results)


def test_what_follows_eos_is_ignored(captions):
    model, images = Toy(12), toy_images(4)
    littered = captions.where(REAL | (LENGTHS[..., None] == 0), 10**6)
    assert teacher_force(model, images, littered).equal(teacher_force(model, images, captions))


def test_a_batch_without_captions_gives_zeros():
    hidden = teacher_force(Toy(), toy_images(2), torch.full((2, 3, 4), PAD))
    assert hidden.equal(torch.zeros(2, 3, 4, 8, dtype=torch.float64))


def test_unroll_replaces_the_loop_unless_steps_are_needed(captions):
    model, images = Toy(12), toy_images(4)
    model.unroll = lambda tokens, memory: torch.full((*tokens.shape, 8), 7.0)
    assert teacher_force(model, images, captions).equal(7.0 * REAL[..., None].expand(-1, -1, -1, 8))
    assert teacher_force(model, images, captions, scheduled_sampling=0.5).max() <= 1
    assert teacher_force(model, images, captions, trace=lambda state: state)[0].max() <= 1


def test_trace_stacks_what_it_picks_from_each_state(captions):
    fed = fed_tokens(Listening(12), toy_images(4), captions, 0)
    assert fed.equal(F.pad(captions[..., :-1], (1, 0), value=BOS) * REAL)


@pytest.mark.parametrize("chance", [0.25, 1.0])
def test_scheduled_sampling_feeds_the_models_own_words_at_the_given_rate(chance):
    model, images, draws = Listening(), toy_images(1), 20_000
    fed = fed_tokens(model, images, torch.tensor([4, EOS]).expand(1, draws, 2), chance)[0]
    own = Toy().logits_after(images[0], ()).detach()
    own[[PAD, BOS, EOS]] = -torch.inf
    expected = chance * own.softmax(0) + (1 - chance) * F.one_hot(torch.tensor(4), 7)
    assert (fed[:, 0] == BOS).all()
    gaps = (fed[:, 1].bincount(minlength=7) / draws - expected).abs()
    assert (gaps <= 4 * (expected / draws).sqrt()).all()


def test_scheduled_sampling_is_teacher_forcing_on_the_words_it_fed(captions):
    model, images = Listening(12), toy_images(4)
    hidden, fed = teacher_force(
        model, images, captions, scheduled_sampling=0.5, trace=lambda state: state[1]
    )
    expected = stepped(model, images, fed.roll(-1, -1)) * REAL[..., None]
    torch.testing.assert_close(hidden, expected)
    torch.testing.assert_close(
        torch.autograd.grad(model.head(hidden).sum(), model.parameters()),
        torch.autograd.grad(model.head(expected).sum(), model.parameters()),
    )


def test_wrong_arguments_are_named(captions):
    with pytest.raises(ValueError, match=r"captions must have shape \[4, G, T\], got \[4, 6\]"):
        teacher_force(Toy(12), toy_images(4), captions[:, 0])
    with pytest.raises(ValueError, match="scheduled_sampling must be between 0 and 1"):
        teacher_force(Toy(12), toy_images(4), captions, scheduled_sampling=2)
