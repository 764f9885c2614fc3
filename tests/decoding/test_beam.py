from functools import partial

import pytest
import torch

from capblocks import beam_search, greedy, sample
from capblocks.tokens import EOS, PAD, UNK
from tests.decoding.toy import RULES, Toy, allowed_log_probs, captions_of, every_caption, toy_images


def ranked(captions, length_penalty):
    scores = {caption: x / len(caption) ** length_penalty for caption, x in captions.items()}
    return sorted(scores.items(), key=lambda pair: -pair[1])


def plain_beam_search(next_log_probs, beams, max_length):
    live, done = [((), 0.0)], {}
    for _ in range(max_length):
        longer = {
            (*prefix, word): total + log_prob
            for prefix, total in live
            for word, log_prob in next_log_probs(prefix).items()
        }
        best_first = ranked(longer, 0)
        done |= {caption: total for caption, total in best_first[:beams] if caption[-1] == EOS}
        live = [pair for pair in best_first if pair[0][-1] != EOS][:beams]
    return done | dict(live)


def assert_finds(search, model, beams, n_best, length_penalty, **rules):
    images = toy_images(3)
    found = beam_search(model, images, beams, n_best=n_best, length_penalty=length_penalty, **rules)
    for image, captions, scores in zip(images, captions_of(found), found.scores, strict=True):
        every = search(partial(allowed_log_probs, model, image, **rules))
        expected = ranked(every, length_penalty)[:n_best]
        assert captions == [caption for caption, _ in expected]
        assert scores.tolist() == pytest.approx([score for _, score in expected], abs=1e-12)
    lengths = found.mask.sum(-1).double()
    torch.testing.assert_close(found.log_probs.sum(-1) / lengths**length_penalty, found.scores)


@pytest.mark.parametrize("rules", RULES, ids=str)
@pytest.mark.parametrize(("length_penalty", "n_best"), [(0, 1), (0, 5), (0.7, 5), (2, 1), (-1, 3)])
def test_beam_search_equals_exhaustive_search(rules, length_penalty, n_best):
    search = partial(every_caption, max_length=4)
    assert_finds(search, Toy(), 400, n_best, length_penalty, max_length=4, **rules)


@pytest.mark.parametrize("rules", RULES, ids=str)
@pytest.mark.parametrize(("beams", "length_penalty"), [(1, 0), (2, 1), (3, 0), (3, 2), (3, -0.5)])
def test_a_narrow_beam_equals_a_plain_beam_search(rules, beams, length_penalty):
    model = Toy(vocab_size=10, seed=beams)
    search = partial(plain_beam_search, beams=beams, max_length=6)
    assert_finds(search, model, beams, beams, length_penalty, max_length=6, **rules)


def test_a_vocabulary_large_enough_to_be_searched_in_blocks():
    search = partial(plain_beam_search, beams=2, max_length=3)
    assert_finds(search, Toy(vocab_size=600), 2, 2, 0, max_length=3)


@pytest.mark.parametrize("rules", RULES, ids=str)
def test_a_beam_of_one_is_greedy(rules):
    model, images = Toy(vocab_size=12), toy_images(8)
    torch.testing.assert_close(
        beam_search(model, images, 1, max_length=6, **rules),
        greedy(model, images, max_length=6, **rules),
    )


@pytest.mark.parametrize("beams", [1, 2, 4, 8, 30])
@pytest.mark.parametrize("length_penalty", [-1, 0, 1])
def test_only_a_hypothesis_with_no_word_left_may_break_the_rules(beams, length_penalty):
    rules = {"no_repeat_ngram": 1, "min_length": 5}
    found = beam_search(Toy(), toy_images(4), beams, length_penalty=length_penalty, **rules)
    assert found.mask.sum(-1).tolist() == [[4]] * 4


def test_places_beyond_the_last_possible_caption_are_empty():
    found = beam_search(Toy(), toy_images(1), 6, n_best=6, max_length=1, min_length=1)
    assert sorted(captions_of(found)[0][:3]) == [(4,), (5,), (6,)]
    assert found.tokens[0, 3:].tolist() == [[PAD]] * 3
    assert found.scores[0, 3:].tolist() == [-torch.inf] * 3
    assert not found.mask[0, 3:].any()


@pytest.mark.parametrize(("beams", "n_best"), [(2, 3), (2, 0), (0, 1)])
def test_n_best_must_fit_in_the_beam(beams, n_best):
    with pytest.raises(ValueError, match="n_best must be from 1 to beams"):
        beam_search(Toy(), toy_images(1), beams, n_best=n_best)


@pytest.mark.parametrize("prefix", [(5,), (4, 4, UNK)])
def test_a_prefix_is_continued_by_its_likeliest_endings(prefix):
    model, images = Toy(), toy_images(2)
    found = beam_search(model, images, 50, n_best=3, max_length=5, prefix=prefix)
    for image, captions in zip(images, captions_of(found), strict=True):
        every = every_caption(partial(allowed_log_probs, model, image, max_length=5), 5, prefix)
        assert captions == sorted(every, key=every.get, reverse=True)[:3]
    for decoded in greedy(model, images, prefix=prefix), sample(model, images, 4, prefix=prefix):
        assert (decoded.tokens[..., : len(prefix)] == torch.tensor(prefix)).all()
        assert decoded.scores.isfinite().all()
