import math
from collections import Counter
from functools import partial

import pytest
import torch

from capblocks import greedy, sample
from capblocks.tokens import EOS
from tests.decoding.toy import (
    RULES,
    Toy,
    allowed,
    allowed_log_probs,
    captions_of,
    every_caption,
    toy_images,
)

SAMPLINGS = [
    {},
    {"temperature": 0.5},
    {"temperature": 3.0},
    {"top_k": 2},
    {"top_k": 100},
    {"top_p": 0.8},
    {"temperature": 2.0, "top_k": 3, "top_p": 0.7},
    {"temperature": 2.0, "top_p": 0.9, "min_length": 2, "no_repeat_ngram": 1},
    {"top_k": 2, "banned": [5], "bad_endings": [4]},
]


def sampling_log_probs(model, image, prefix, temperature=1, top_k=None, top_p=None, **rules):
    logits = model.logits_after(image, prefix) / temperature
    words = [word for word in range(len(logits)) if allowed(prefix, word, **rules)]
    words = sorted(words, key=lambda word: -logits[word].item())[:top_k]
    if top_p is not None:
        probs = logits[words].softmax(0).tolist()
        words = [word for rank, word in enumerate(words) if sum(probs[:rank]) < top_p]
    return dict(zip(words, logits[words].log_softmax(0), strict=True))


def distribution(model, image, **options):
    return every_caption(partial(sampling_log_probs, model, image, max_length=3, **options), 3)


@pytest.mark.parametrize("rules", RULES, ids=str)
def test_greedy_takes_the_likeliest_allowed_word(rules):
    model, images = Toy(vocab_size=12), toy_images(4)
    decoded = greedy(model, images, max_length=6, **rules)
    for image, (found,), score in zip(images, captions_of(decoded), decoded.scores, strict=True):
        caption, total = (), 0.0
        while len(caption) < 6 and EOS not in caption:
            log_probs = allowed_log_probs(model, image, caption, max_length=6, **rules)
            word = max(log_probs, key=log_probs.get)
            caption, total = (*caption, word), total + log_probs[word]
        assert found == caption
        assert score.item() == pytest.approx(total, abs=1e-12)


@pytest.mark.parametrize("options", SAMPLINGS, ids=str)
@torch.no_grad()
def test_samples_and_their_log_probabilities_describe_the_same_distribution(options):
    model, images, draws = Toy(), toy_images(1), 10_000
    drawn = sample(model, images, draws, max_length=3, **options)
    (captions,), expected = captions_of(drawn), distribution(model, images[0], **options)
    torch.testing.assert_close(drawn.scores[0], torch.stack([expected[c] for c in captions]))
    counts = Counter(captions)
    for caption, log_prob in expected.items():
        mean = draws * math.exp(log_prob)
        assert abs(counts[caption] - mean) <= 4 * math.sqrt(mean) + 1


@pytest.mark.parametrize("options", SAMPLINGS, ids=str)
def test_the_gradient_is_that_of_the_distribution_drawn_from(options):
    model, images = Toy(), toy_images(1)
    drawn, weights = sample(model, images, 12, max_length=3, **options), torch.randn(12).double()
    log_probs = distribution(model, images[0], **options)
    expected = torch.stack([log_probs[caption] for caption in captions_of(drawn)[0]])
    torch.testing.assert_close(
        torch.autograd.grad(drawn.scores[0] @ weights, model.parameters()),
        torch.autograd.grad(expected @ weights, model.parameters()),
    )


@pytest.mark.parametrize("options", [{"top_k": 1}, {"top_p": 1e-9}, {"temperature": 1e-6}], ids=str)
def test_the_narrowest_sampling_is_greedy(options):
    model, images = Toy(vocab_size=600), toy_images(4)
    assert sample(model, images, **options).tokens.equal(greedy(model, images).tokens)


def test_a_generator_repeats_its_draws_and_spares_the_global_state():
    model, images = Toy(), toy_images(4)
    before = torch.get_rng_state()
    first, again, other = (
        sample(model, images, 5, generator=torch.Generator().manual_seed(seed)).tokens
        for seed in (0, 0, 1)
    )
    assert first.equal(again)
    assert not first.equal(other)
    assert torch.get_rng_state().equal(before)


@pytest.mark.parametrize(
    ("name", "value"),
    [("samples", 0), ("top_k", 0), ("temperature", 0), ("top_p", 0), ("top_p", 1.5)],
)
def test_impossible_options_are_refused(name, value):
    with pytest.raises(ValueError, match=name):
        sample(Toy(), toy_images(1), **{name: value})
