import numpy as np
import pytest
import torch

from capblocks import Constraints, caption_mask, greedy, sample
from capblocks.tokens import BOS, EOS, PAD, UNK
from tests.decoding.toy import DECODERS, RULES, Toy, allowed, captions_of, toy_images

every_decoder = pytest.mark.parametrize("decode", DECODERS.values(), ids=DECODERS)


def fond_of(*words, vocab_size=7):
    model = Toy(vocab_size)
    model.head.bias.data[list(words)] += 20
    return model


def all_captions(decoded):
    return [caption for image in captions_of(decoded) for caption in image]


def obeys(caption, **rules):
    return all(allowed(caption[:t], word, **rules) for t, word in enumerate(caption))


@every_decoder
@pytest.mark.parametrize(
    ("rules", "temptation"),
    [
        ({"min_length": 3}, [EOS]),
        ({"min_length": 6}, [EOS]),
        ({"no_repeat_ngram": 1}, [4]),
        ({"no_repeat_ngram": 2}, [4]),
        ({"no_repeat_ngram": 3}, [4]),
        ({"banned": [4, 9]}, [4]),
        ({"banned": [EOS]}, [EOS]),
        ({"bad_endings": [4]}, [4]),
        ({"bad_endings": [4]}, [4, EOS]),
    ],
    ids=str,
)
def test_each_constraint_holds_under_every_decoder(decode, rules, temptation):
    model, images = fond_of(*temptation, vocab_size=12), toy_images(16)
    free = all_captions(decode(model, images, max_length=6))
    bound = all_captions(decode(model, images, max_length=6, **rules))
    assert not all(obeys(caption, max_length=6, **rules) for caption in free)
    assert all(caption and obeys(caption, max_length=6, **rules) for caption in bound)


@pytest.mark.parametrize("rules", RULES, ids=str)
def test_only_what_the_rules_forbid_is_struck(rules):
    generator = torch.Generator().manual_seed(0)
    for length in range(5):
        history = torch.randint(4, 7, (1, 20, length), generator=generator)
        scores = Constraints(max_length=5, **rules).apply_(torch.zeros(1, 20, 7), history)
        expected = [[allowed(row, w, 5, **rules) for w in range(7)] for row in history[0].tolist()]
        assert (scores[0] == 0).tolist() == expected


@every_decoder
def test_unk_is_never_decoded_by_default(decode):
    model, images = fond_of(PAD, BOS, UNK), toy_images(4)
    assert not {PAD, BOS, UNK} & set().union(*all_captions(decode(model, images)))
    assert UNK in decode(model, images, unk=None).tokens


@every_decoder
@pytest.mark.parametrize(
    "ids", [{}, {"bos": 0, "eos": 0, "pad": 0}, {"bos": 6, "eos": 5, "pad": 4}], ids=str
)
def test_a_caption_is_words_then_eos_then_padding(decode, ids):
    tokens, log_probs, mask, scores, _ = decode(Toy(), toy_images(16), max_length=8, **ids)
    eos, pad = ids.get("eos", EOS), ids.get("pad", PAD)
    assert tokens.shape[-1] == 8
    assert not mask.all()
    assert mask.equal(caption_mask(tokens, eos=eos, pad=pad))
    assert (tokens[~mask] == pad).all()
    assert (log_probs[~mask] == 0).all()
    torch.testing.assert_close(scores, log_probs.sum(-1))


@every_decoder
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_a_caption_ends_where_the_rules_leave_no_word_and_no_sooner(decode, dtype):
    model, images = Toy().to(dtype), toy_images(4).to(dtype)
    decoded = decode(model, images, no_repeat_ngram=1, min_length=5)
    assert [sorted(image[0]) for image in captions_of(decoded)] == [[EOS, 4, 5, 6]] * 4
    assert decoded.log_probs.isfinite().all()


@every_decoder
def test_banning_everything_gives_an_empty_caption(decode):
    decoded = decode(Toy(), toy_images(2), banned=range(7))
    assert [image[0] for image in captions_of(decoded)] == [(EOS,), (EOS,)]


def test_a_finished_caption_with_no_word_left_keeps_gradients_finite():
    model = Toy()
    rules = {"max_length": 3, "no_repeat_ngram": 1, "bad_endings": [5, 6]}
    drawn = sample(model, toy_images(4), 50, **rules)
    assert (4, EOS) in all_captions(drawn)
    drawn.scores.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("form", [set, iter, np.array, torch.tensor])
@pytest.mark.parametrize("option", ["banned", "bad_endings"])
def test_ids_may_come_in_any_iterable(option, form):
    model, images = fond_of(4, EOS), toy_images(8)
    expected = greedy(model, images, max_length=4, **{option: [4, EOS]})
    torch.testing.assert_close(
        greedy(model, images, max_length=4, **{option: form([4, EOS])}), expected
    )


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"max_length": 0}, "max_length must be at least 1"),
        ({"min_length": 21}, "min_length from 0 to max_length"),
        ({"no_repeat_ngram": -1}, "must not be negative"),
        ({"banned": [7]}, "banned .* below 7, got 7"),
        ({"banned": ["dog"]}, "banned .* got 'dog'"),
        ({"banned": [4.5]}, "banned .* got 4.5"),
        ({"bad_endings": [-1]}, "bad_endings .* got -1"),
        ({"eos": 7}, "special tokens .* below 7, got 7"),
    ],
)
def test_impossible_options_are_refused(rules, message):
    with pytest.raises(ValueError, match=message):
        greedy(Toy(), toy_images(1), **rules)


@pytest.mark.parametrize("decode", DECODERS.values(), ids=DECODERS)
def test_the_rules_may_come_as_an_object_that_keywords_change(decode):
    model, images, found = Toy(), toy_images(3), []
    rules = Constraints(min_length=2, max_length=9, banned=[5])
    for options in {"constraints": rules}, {"min_length": 2, "banned": [5]}:
        torch.manual_seed(0)
        found.append(decode(model, images, max_length=4, **options))
    torch.testing.assert_close(*found)
    with pytest.raises(TypeError, match="constraints must be Constraints, got dict"):
        decode(model, images, constraints={})
