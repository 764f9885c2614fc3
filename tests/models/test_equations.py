from hypothesis import example, given, settings

from tests.blocks.batches import Batch, batches
from tests.blocks.cases import each
from tests.models.registry import MODEL_VARIANTS, MODELS


@each(MODELS + MODEL_VARIANTS)
@settings(max_examples=8)
@given(batch=batches())
@example(batch=Batch())
def test_a_model_matches_its_equations_in_values_and_gradients(case, batch):
    case.assert_matches_equations(batch)
