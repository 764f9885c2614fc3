"""Both sides of every benchmark row compute the same thing."""

from dataclasses import replace

import pytest
import torch

from benchmarks.contest import disagreement
from benchmarks.rows import ROWS
from benchmarks.workload import Workload

SMALL = Workload(torch.device("cpu"), torch.float32, images=2, regions=12, ragged=True)
# A row listed again only changes its size, and the metrics have their own comparison.
BUILDERS = {name: build for name, build in reversed(ROWS) if name != "score"}


@pytest.mark.parametrize("name", BUILDERS)
def test_both_sides_agree(name):
    torch.manual_seed(0)
    if (contest := BUILDERS[name](SMALL)) is None:
        pytest.skip("this row needs a GPU or a package that isn't here")
    assert disagreement(contest) <= contest.tolerances[torch.float32]


def test_a_wrong_side_is_noticed():
    contest = BUILDERS["hinge-loss"](SMALL)
    ours, theirs = contest.results()
    wrong = replace(contest, results=lambda: ([1.01 * x for x in ours], theirs))
    assert disagreement(wrong) > contest.tolerances[torch.float32]
