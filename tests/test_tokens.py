import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from capblocks import caption_mask
from capblocks.tokens import BOS, EOS, PAD, UNK


def test_the_special_ids_are_distinct_and_come_first():
    assert sorted([PAD, BOS, EOS, UNK]) == [0, 1, 2, 3]


@pytest.mark.parametrize(("eos", "pad"), [(EOS, PAD), (EOS, None), (0, 0), (0, 4)])
@given(tokens=st.lists(st.integers(0, 4), max_size=6))
def test_the_mask_runs_through_the_first_eos_or_else_up_to_the_padding(eos, pad, tokens):
    if eos in tokens:
        length = tokens.index(eos) + 1
    else:
        length = max((t + 1 for t, token in enumerate(tokens) if token != pad), default=0)
    mask = caption_mask(torch.tensor([[tokens]], dtype=torch.long), eos=eos, pad=pad)
    assert mask.tolist() == [[[t < length for t in range(len(tokens))]]]
