"""Whole models, at a real width, against their float64 selves."""

import torch

from tests.blocks.batches import Batch
from tests.blocks.cases import each, leaves
from tests.models.registry import MODELS, SCENE_GRAPH_AOA
from tests.ops.compare import assert_near, joined, outcome

WIDE = Batch(dim=192, feature_dim=200, query_dim=176, vocab=180)
CASES = [*MODELS, SCENE_GRAPH_AOA.having(aggregation="lstm")]


@each(CASES)
def test_float32_follows_float64_in_every_gradient(case):
    def result(dtype):
        inputs = case.feed(WIDE, dtype)
        # Faint features make the candidates so alike that the adapter's gradient mostly cancels.
        inputs["features"].detach().mul_(3)
        return case.run(case.build(WIDE, dtype), inputs)

    assert_near(result(torch.float32), result(torch.float64))


@each(CASES)
def test_bfloat16_autocast_follows_float64(case):
    model, inputs = case.build(WIDE, torch.float32), case.feed(WIDE, torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        logits = case.call(model, **inputs)
    result = outcome(logits, leaves(model, inputs))
    assert_near(joined(result), joined(case.evaluate(WIDE)), torch.bfloat16)
