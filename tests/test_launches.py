"""On a GPU a step waits for its kernel launches, so their number is held down."""

import pytest

from benchmarks.launches import launches_row
from benchmarks.rows import ALL

MOST_KERNELS = {
    "aoanet-xe": 1400,
    "aoanet-scst": 2400,
    "aoanet-beam5": 1200,
    "context-aware-xe": 4000,
}
ROWS = [row for row in ALL if row[0].removesuffix("-other-sizes") in MOST_KERNELS]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[0])
def test_a_step_launches_few_kernels_and_never_waits(row):
    counts = launches_row(*row, sides=["ours"])
    assert counts["syncs_by_operation"] == {}
    assert counts["kernels"] <= MOST_KERNELS[row[0].removesuffix("-other-sizes")]


def test_a_step_that_is_not_replayed_never_waits_either():
    (row,) = (row for row in ROWS if row[0] == "aoanet-scst")
    assert launches_row(*row, sides=["ours", "eager"])["eager"]["syncs_by_operation"] == {}
