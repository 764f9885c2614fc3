import pytest
import torch

from capblocks.blocks.attention import Attended
from tests.blocks import equations
from tests.blocks.batches import Batch
from tests.blocks.registry import REFINER
from tests.ops.compare import assert_exact

BATCH = Batch()


@pytest.mark.parametrize("layers", [0, 3])
def test_there_are_weights_for_each_layer(layers):
    refiner, inputs = REFINER.build(BATCH, layers=layers), REFINER.feed(BATCH)
    result = refiner(**inputs, return_weights=True)
    assert isinstance(result, Attended)
    assert result.weights.shape == (3, layers, 4, BATCH.heads, 4)
    assert_exact(result.output, refiner(**inputs))


def test_the_weights_are_those_of_the_equations():
    refiner, features = REFINER.build(BATCH), BATCH.features(BATCH.dim)
    expected = [equations.aoa_weights(refiner.attentions[0], a, features[0]) for a in features[0]]
    assert_exact(refiner(features, return_weights=True)[1][0, 0], torch.stack(expected))


@pytest.mark.parametrize("norm_first", [False, True])
def test_without_layers_the_features_pass_through(norm_first):
    features = BATCH.features(BATCH.dim)
    assert torch.equal(REFINER.build(BATCH, layers=0, norm_first=norm_first)(features), features)


def test_a_causal_refiner_gives_no_weight_to_later_features_or_to_padding():
    inputs = REFINER.feed(BATCH)
    weights = REFINER.build(BATCH, causal=True)(**inputs, return_weights=True).weights
    visible = torch.ones(4, 4, dtype=torch.bool).tril() & inputs["mask"][:, None]
    assert torch.equal(weights > 0, visible[:, None, :, None].expand_as(weights))
