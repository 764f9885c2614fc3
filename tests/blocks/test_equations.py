from hypothesis import example, given, settings

from tests.blocks.batches import Batch, batches
from tests.blocks.cases import each
from tests.blocks.registry import BLOCK_VARIANTS, BLOCKS


@each(BLOCKS + BLOCK_VARIANTS)
@settings(max_examples=12)
@given(batch=batches())
@example(batch=Batch())
def test_a_block_matches_its_equations_in_values_and_gradients(case, batch):
    case.assert_matches_equations(batch)
