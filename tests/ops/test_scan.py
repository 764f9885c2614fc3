import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from capblocks.ops.scan import scan
from tests.blocks.batches import tables
from tests.ops.compare import assert_exact, leaf, outcome


def step(tokens, state, memory):
    hidden = (state["hidden"] * memory[:, None] + tokens[..., None]).sin()
    return (hidden, hidden.sum(-1)), {"hidden": hidden}


def plain_loop(tokens, state, memory, mask):
    vectors = []
    for t in range(tokens.shape[-1]):
        (hidden, _), state = step(tokens[..., t], state, memory)
        vectors.append(hidden * mask[..., t, None])
    return torch.stack(vectors, 2), torch.stack(vectors, 2).sum(-1)


@st.composite
def masks(draw):
    """Ragged, and sometimes with gaps."""
    images, groups, steps = (draw(st.integers(1, 5)) for _ in range(3))
    lengths = torch.tensor(draw(tables(st.integers(0, steps), images, groups)))
    gaps = torch.tensor(draw(tables(st.sampled_from([False, False, True]), images, steps)))
    return (torch.arange(steps) < lengths[..., None]) & ~gaps[:, None]


@settings(max_examples=60)
@given(masks())
def test_matches_the_plain_loop_under_any_mask(mask):
    images, groups, _ = mask.shape
    tokens = torch.randint(9, mask.shape[::-1]).permute(2, 1, 0)
    leaves = leaf(images, groups, 2, dtype=torch.float64), leaf(images, 2, dtype=torch.float64)
    arguments = tokens, {"hidden": leaves[0]}, leaves[1], mask
    assert_exact(outcome(scan(step, *arguments), leaves), outcome(plain_loop(*arguments), leaves))


def test_finished_captions_and_images_are_no_longer_stepped():
    mask, shapes = torch.arange(5) < torch.tensor([[2, 4], [1, 1]])[..., None], []

    def counted(tokens, state, memory):
        shapes.append(tuple(tokens.shape))
        return tokens, state

    scan(counted, mask.long(), None, None, mask)
    assert shapes == [(2, 2), (1, 2), (1, 1), (1, 1)]
