import pytest
import torch

from capblocks import AoADecoder

TOKENS, FEATURES = torch.ones(3, 2, 4, dtype=torch.long), torch.ones(3, 5, 8)


def test_each_set_needs_its_features():
    with pytest.raises(ValueError, match="must each hold 2 sets, got 1 and 1"):
        AoADecoder(9, 8, sets=2)(TOKENS, FEATURES)


def test_the_sets_must_be_of_the_same_images():
    with pytest.raises(ValueError, match=r"features must have shape \[3, N, 8\], got \[1, 5, 8\]"):
        AoADecoder(9, 8, sets=2).prepare([FEATURES, FEATURES[:1]], summary=torch.ones(3, 16))
