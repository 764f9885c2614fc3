"""Presets, inputs and copies."""

import copy
import pickle

import pytest
import torch

from capblocks import Captioner, Vocabulary, teacher_force
from capblocks.errors import InputError
from capblocks.models import MODELS as KINDS
from capblocks.models import AoANet, Inputs, SceneGraphAoA
from tests.blocks.batches import Batch
from tests.blocks.cases import each
from tests.models.registry import AOANET, CONTEXT_AWARE, MODELS, SCENE_GRAPH_AOA
from tests.ops.compare import assert_exact, assert_identical

BATCH = Batch()


@pytest.mark.parametrize(
    ("kind", "preset"), [(kind, preset) for kind in KINDS.values() for preset in kind.presets]
)
def test_every_preset_builds_a_captioner_that_runs(kind, preset):
    sizes = (100, 2048, 50) if kind is SceneGraphAoA else (100, 2048)
    model = kind.from_preset(preset, *sizes, device="meta")
    ids = torch.ones(2, 5, 3, dtype=torch.long, device="meta")
    inputs = Inputs(torch.empty(2, 4, 2048, device="meta"), triplets=ids)
    assert isinstance(model, Captioner)
    assert model(inputs, ids[..., :1]).shape == (2, 5, 1, 100)


def test_options_override_the_preset_and_all_arguments_are_recorded():
    config = AoANet.from_preset("tiny", 9, feature_dim=6, heads=2, dtype=torch.float64).config
    assert config.items() >= {"vocab_size": 9, "dim": 64, "heads": 2, "norm_first": True}.items()
    assert not config.keys() & {"self", "device", "dtype"}


def test_an_unknown_preset_lists_the_known_ones():
    with pytest.raises(InputError, match=r"no preset 'huge'; choose from paper, .*small, tiny"):
        AoANet.from_preset("huge", 9, 6)


@pytest.mark.parametrize("form", [lambda x: x, lambda x: (x,), lambda x: {"features": x}])
def test_inputs_may_be_a_tensor_a_tuple_or_a_mapping(form):
    model, features, captions = AOANET.build(BATCH), BATCH.features(6), BATCH.captions()
    assert_identical(model(form(features), captions), model(Inputs(features), captions))


def test_the_scene_graph_model_says_that_it_needs_triplets():
    with pytest.raises(ValueError, match="needs triplets"):
        SCENE_GRAPH_AOA.build(BATCH)(BATCH.features(6), BATCH.captions())


@pytest.mark.parametrize("relations", [True, False])
def test_the_context_aware_model_reports_its_balance_of_region_and_relations(relations):
    model = CONTEXT_AWARE.build(BATCH, relations=relations)
    inputs = Inputs(BATCH.features(6), BATCH.mask())
    _, balance = teacher_force(model, inputs, BATCH.tokens(), trace=lambda state: state.balance)
    assert_exact(balance.sum(-1), torch.ones_like(balance[..., 0]))
    assert (balance[..., 0] > 0).all()
    assert ((balance[..., 1] > 0) == relations).all()


@each(MODELS)
@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"]
)
def test_a_used_model_can_be_duplicated(case, duplicate):
    model, inputs = case.build(BATCH), case.feed(BATCH)
    model.vocabulary = Vocabulary(list("abcde"))
    expected = case.run(model, inputs)
    twin = duplicate(model)
    torch.nn.init.zeros_(model.head.weight)
    assert (twin.config, twin.vocabulary) == (model.config, model.vocabulary)
    assert_identical(case.run(twin, inputs), expected)
