import re

import pytest
import torch

from capblocks.ops.shapes import check_heads, check_shape


@pytest.mark.parametrize(
    ("expected", "shown"),
    [
        (("B", 4), "[B, 4]"),
        (("B", "N", 3), "[B, N, 3]"),
        ((3,), "[3]"),
        (("...", 2), "[..., 2]"),
        (("...", "B", 2, 3), "[..., B, 2, 3]"),
    ],
)
def test_a_wrong_shape_is_shown_beside_the_expected_one(expected, shown):
    with pytest.raises(ValueError, match=re.escape(f"x must have shape {shown}, got [2, 3]")):
        check_shape("x", torch.zeros(2, 3), *expected)


def test_what_is_not_a_tensor_is_named():
    with pytest.raises(TypeError, match="x must be a tensor, got list"):
        check_shape("x", [1.0], "N")


@pytest.mark.parametrize("heads", [3, 0, -2])
def test_heads_must_share_the_width_equally(heads):
    with pytest.raises(ValueError, match=f"dim=8 must be a multiple of heads={heads}"):
        check_heads("dim", 8, heads)
