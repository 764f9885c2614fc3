from contextlib import nullcontext

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from capblocks.tuned import static_shapes, words
from capblocks.tuned.words import top_k


def draw(probs, generator=None):
    return words.draw(probs.log(), generator)[0]


@given(
    rows=st.sampled_from([(), (3,), (2, 3)]),
    size=st.sampled_from([5, 256, 257, 1280, 1343, 9488]),
    k=st.integers(1, 5),
    levels=st.sampled_from([3, 10**6]),
)
def test_top_k_matches_topk_even_among_ties(rows, size, k, levels):
    scores = torch.randint(levels, (*rows, size)).float()
    values, indices = top_k(scores, k)
    assert torch.equal(values, scores.topk(k).values)
    assert torch.equal(values, scores.gather(-1, indices))
    assert indices.sort().values.diff().all()


@pytest.mark.parametrize("best", [[130, 128, 129], [999, 0, 960]], ids=["one-block", "the-tail"])
def test_top_k_finds_the_only_allowed_entries(best):
    scores = torch.full((1000,), -torch.inf)
    scores[best] = torch.tensor([3.0, 2.0, 1.0])
    assert top_k(scores, 3)[1].tolist() == best


@pytest.mark.parametrize("path", [nullcontext, static_shapes])
def test_draws_follow_the_probabilities_and_never_take_an_impossible_entry(path):
    probs, count = torch.tensor([0, 0.1, 0, 0.6, 0.3, 0]), 50_000
    with path():
        drawn, log_probs = words.draw(probs.log().expand(2, count // 2, -1))
    torch.testing.assert_close(log_probs, probs[drawn].log())
    shares = drawn.flatten().bincount(minlength=6) / count
    assert ((shares - probs).abs() <= 5 * (probs * (1 - probs) / count).sqrt()).all()


@pytest.mark.parametrize(("uniform", "expected"), [(0.0, 2), (1 - 2**-24, 1)])
def test_the_extreme_random_numbers_draw_possible_entries(uniform, expected, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "uniform_", lambda x, **_: x.fill_(uniform))
    assert draw(torch.tensor([0, 0.3, 0.69, 0])) == expected


def test_a_generator_decides_the_draws():
    probs = torch.full((50, 4), 0.25)
    draws = [draw(probs, torch.Generator().manual_seed(seed)).tolist() for seed in (1, 1, 2)]
    assert draws[0] == draws[1] != draws[2]
