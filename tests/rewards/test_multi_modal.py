import pytest
import torch

from capblocks import MultiModalReward

TOKENS, INDEX = torch.tensor([[[4], [5]], [[6], [7]]]), torch.tensor([10, 20])


def first_word(tokens, image_index):
    return tokens[..., 0].float()


def image_number(tokens, image_index):
    return image_index[:, None].expand(tokens.shape[:2]).float()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [[5.8, 6.5], [10.2, 10.9]]),
        ({"alpha": 1}, [[4.0, 5.0], [6.0, 7.0]]),
        ({"alpha": 0}, [[10.0, 10.0], [20.0, 20.0]]),
    ],
)
def test_alpha_weighs_the_language_term(options, expected):
    reward = MultiModalReward(first_word, image_number, **options)
    torch.testing.assert_close(reward(TOKENS, INDEX), torch.tensor(expected))


def test_each_term_can_be_logged_before_weighting():
    reward = MultiModalReward(first_word, image_number)
    terms = reward.terms(TOKENS, INDEX)
    assert terms.language.equal(first_word(TOKENS, INDEX))
    assert terms.vision.equal(image_number(TOKENS, INDEX))
    assert terms.total.equal(reward(TOKENS, INDEX))


def test_a_term_that_would_broadcast_is_refused():
    reward = MultiModalReward(first_word, lambda tokens, image_index: image_index)
    with pytest.raises(ValueError, match=r"the vision reward must have shape \[2, 2\], got \[2\]"):
        reward(TOKENS, INDEX)


def test_alpha_is_a_share():
    with pytest.raises(ValueError, match="alpha must be between 0 and 1"):
        MultiModalReward(first_word, image_number, alpha=70)


def test_standardised_terms_have_equal_say_whatever_their_spread():
    def faint(tokens, image_index):
        return 3 - 0.1 * first_word(tokens, image_index)

    terms = MultiModalReward(first_word, faint, alpha=0.25, standardize=True).terms(TOKENS, INDEX)
    # Two values lie √½ deviations either side of their mean, and the terms disagree.
    expected = (0.75 - 0.25) * 0.5**0.5 * torch.tensor([[1.0, -1.0]] * 2)
    torch.testing.assert_close(terms.total, expected, atol=1e-3, rtol=0)
    assert terms.vision.equal(faint(TOKENS, INDEX))


def test_strings_are_grouped_by_their_references_in_any_order():
    def letters(candidates, references):
        return list(map(len, candidates))

    def brightness(candidates, photos):
        return [float(photo) for photo in photos]

    candidates, references = ["a", "bb", "ccc", "d", "ee"], [["x"], ["y"], ["x"], ["y"], ["z"]]
    photos = [1, 2, 1, 2, 3]
    plain = MultiModalReward(letters, brightness, alpha=0.5)(candidates, references, photos)
    assert plain.tolist() == [1, 2, 2, 1.5, 2.5]
    reward = MultiModalReward(letters, brightness, alpha=0.5, standardize=True)
    expected = 0.5**1.5 * torch.tensor([-1, 1, 1, -1, 0])
    torch.testing.assert_close(reward(candidates, references, photos), expected, atol=1e-4, rtol=0)
