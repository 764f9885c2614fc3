import random
from statistics import NormalDist

import numpy as np
import pytest

from capblocks.errors import InputError
from capblocks.metrics import compare, score

IMAGES = 400


def captions(seed, words="abcdef"):
    generator = random.Random(seed)
    return {
        image: " ".join(generator.choices(words, k=generator.randint(3, 9)))
        for image in range(IMAGES)
    }


REFERENCES = {image: [caption] for image, caption in captions(0).items()}


@pytest.fixture(scope="module")
def scores():
    return score(REFERENCES, captions(1))


def column(scores, metric):
    return np.array([scores.per_image[image][metric] for image in range(IMAGES)])


def test_intervals_surround_the_scores_and_follow_the_seed(scores):
    intervals = scores.intervals()
    assert all(low < scores[metric] < high for metric, (low, high) in intervals.items())
    assert intervals == scores.intervals() != scores.intervals(seed=1)


@pytest.mark.parametrize(("confidence", "z"), [(0.95, 1.96), (0.5, 0.674)])
def test_the_interval_of_a_mean_is_as_wide_as_theory_says(scores, confidence, z):
    low, high = scores.intervals(confidence=confidence, resamples=4000)["ROUGE-L"]
    error = column(scores, "ROUGE-L").std() / IMAGES**0.5
    assert high - low == pytest.approx(2 * z * error, rel=0.05)


def test_resampled_bleu_is_the_corpus_bleu_of_the_sample():
    references = {0: ["a dog runs on the grass"], 1: ["two cats sleep"]}
    results = {0: "a dog runs", 1: "two cats sleep on a bed"}
    scores = score(references, results)
    # Pooled, a short and a long caption beat either alone, which no mean of scores could.
    alone = [row["BLEU-2"] for row in scores.per_image.values()]
    assert max(alone) < scores["BLEU-2"]
    assert scores.intervals()["BLEU-2"] == pytest.approx([min(alone), scores["BLEU-2"]])


def test_a_system_ties_with_itself_in_any_order(scores):
    reordered = score(REFERENCES, dict(reversed(captions(1).items())))
    for difference, interval, p_value in compare(scores, reordered).values():
        assert [difference, *interval] == pytest.approx([0, 0, 0])
        assert p_value == 1


def test_pairing_finds_a_gain_that_the_separate_intervals_hide(scores):
    better = score(REFERENCES, captions(1) | {image: REFERENCES[image][0] for image in range(10)})
    assert better.intervals()["ROUGE-L"].low < scores.intervals()["ROUGE-L"].high
    gain, loss = compare(better, scores)["ROUGE-L"], compare(scores, better)["ROUGE-L"]
    assert gain.difference == better["ROUGE-L"] - scores["ROUGE-L"] == -loss.difference
    assert 0 < gain.interval.low < gain.difference < gain.interval.high
    assert gain.p_value == loss.p_value < 0.01


def test_the_p_value_of_a_mean_agrees_with_a_paired_z_test(scores):
    other = score(REFERENCES, captions(2))
    gaps = column(scores, "ROUGE-L") - column(other, "ROUGE-L")
    expected = 2 * NormalDist().cdf(-abs(gaps.mean()) / (gaps.std() / IMAGES**0.5))
    p_value = compare(scores, other, resamples=4000)["ROUGE-L"].p_value
    assert p_value == pytest.approx(expected, abs=0.04)


def test_only_like_scores_are_compared(scores):
    with pytest.raises(InputError, match=r"same images.*image 0"):
        compare(scores, score(REFERENCES, dict(list(captions(1).items())[1:])))
    with pytest.raises(InputError, match="computed differently"):
        compare(scores, score(REFERENCES, captions(1), corpus={1: ["a"], 2: ["b"]}))


@pytest.mark.parametrize("option", [{"confidence": 95}, {"resamples": 0}])
def test_impossible_options_are_refused(scores, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        scores.intervals(**option)
