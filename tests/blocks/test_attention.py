"""What the attention blocks share: two halves, and weights on request."""

import pytest
import torch
from hypothesis import given, settings

from capblocks import recurrence
from tests.blocks import equations
from tests.blocks.batches import Batch, batches
from tests.blocks.cases import each, leaves
from tests.blocks.loops import real
from tests.blocks.registry import (
    ADAPTER,
    AOA_ATTENTION,
    CO_ATTENTION,
    REGION_ATTENTION,
    RELATION_ATTENTION,
)
from tests.ops.compare import assert_exact, outcome

BATCH = Batch()
# Each block's weights, and how many of their last axes run over regions.
WEIGHTS = [
    (AOA_ATTENTION, equations.aoa_weights, 1),
    (REGION_ATTENTION, equations.region_weights, 1),
    (RELATION_ATTENTION, equations.relation_weights, 2),
    (CO_ATTENTION, equations.co_attention_weights, 2),
    (ADAPTER, equations.adapter_weights, 1),
]


@each([AOA_ATTENTION, REGION_ATTENTION, RELATION_ATTENTION])
@settings(max_examples=8)
@given(batch=batches())
def test_preparing_once_and_attending_query_by_query_equals_forward(case, batch):
    block, inputs = case.build(batch), case.feed(batch)
    memory = block.prepare(inputs["features"], inputs["mask"])
    with recurrence():
        outputs = [block.attend(query, memory).output for query in inputs["query"].split(1, 1)]
    assert_exact(outcome(torch.cat(outputs, 1), leaves(block, inputs)), case.run(block, inputs))


@pytest.mark.parametrize(("case", "equation", "axes"), WEIGHTS, ids=[str(w[0]) for w in WEIGHTS])
def test_the_weights_are_those_of_the_equations_and_zero_on_padding(case, equation, axes):
    block, inputs = case.build(BATCH), case.feed(BATCH)
    output, weights = block(**inputs, return_weights=True)
    assert_exact(output, block(**inputs))
    query, vectors, mask = inputs.values()
    for b, g in torch.cartesian_prod(*map(torch.arange, BATCH.shape)).tolist():
        own = vectors[b, g] if "candidates" in inputs else vectors[b]
        of_real_queries = weights[b, g] if axes == 1 else weights[b, g][:, mask[b]]
        expected = equation(block, query[b, g], real(own, mask, b))
        assert_exact(of_real_queries[..., mask[b]], expected)
        assert not of_real_queries[..., ~mask[b]].any()


@each([case for case, _, _ in WEIGHTS])
def test_a_query_of_the_wrong_width_is_refused_with_both_shapes(case):
    inputs = case.feed(BATCH)
    message = rf"query must have shape \[3, (G|2), {inputs['query'].shape[-1]}\], got \[3, 2, 1\]"
    with pytest.raises(ValueError, match=message):
        case.build(BATCH)(**inputs | {"query": BATCH.query(1)})


@each([AOA_ATTENTION, REGION_ATTENTION, RELATION_ATTENTION, CO_ATTENTION])
def test_heads_must_divide_the_width(case):
    with pytest.raises(ValueError, match="=8 must be a multiple of heads=3"):
        case.construct(BATCH, heads=3)


def test_causal_attention_needs_a_query_for_each_feature():
    with pytest.raises(ValueError, match=r"query must have shape \[3, 4, 8\], got \[3, 2, 8\]"):
        AOA_ATTENTION.build(BATCH, causal=True)(**AOA_ATTENTION.feed(BATCH))


def test_second_and_forward_mode_derivatives():
    block = AOA_ATTENTION.build(BATCH)
    query, features, mask = AOA_ATTENTION.feed(BATCH).values()

    def hessian(function):
        return torch.func.hessian(lambda q: function(block, q, features=features, mask=mask).sum())

    actual = hessian(type(block).forward)(query)
    assert_exact(actual, hessian(AOA_ATTENTION.literal)(query))
