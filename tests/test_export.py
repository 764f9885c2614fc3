"""Every block, and each model's `encode` and `step`, export and then give the eager results."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from capblocks.models import Inputs
from capblocks.ops.trees import map_tensors, select
from tests.blocks.batches import Batch
from tests.blocks.cases import each
from tests.blocks.registry import BLOCK_VARIANTS, BLOCKS
from tests.decoding import toy
from tests.models.registry import MODELS
from tests.ops.compare import assert_exact

TRACED = Batch(real=((True,) * 4,) * 3, steps=2, lengths=((2, 2),) * 3)
# Padding where the traced batch has none, so that a shortcut taken on its values would show.
OTHER = replace(
    TRACED,
    real=((False,) * 4, *Batch().real[1:]),
    lengths=((2, 1), (2, 0), (1, 2)),
    filler=torch.nan,
    seed=1,
)


class Calling(nn.Module):
    """`torch.export` traces `forward`, so other calls need a module around them."""

    def __init__(self, module, call):
        super().__init__()
        self.module, self.call = module, call

    def forward(self, *arguments):
        return self.call(self.module, *arguments)


def exported(module, call, *arguments, **options):
    return torch.export.export(Calling(module, call), arguments, **options).module()


def images(case, batch):
    return Inputs(**{name: x for name, x in case.inputs(batch).items() if name != "captions"})


@each(BLOCKS + BLOCK_VARIANTS)
def test_a_block_exports(case):
    def call(block, inputs):
        return case.call(block, **inputs)

    block, inputs = case.build(TRACED), case.inputs(OTHER)
    assert_exact(exported(block, call, case.inputs(TRACED))(inputs), call(block, inputs))


@each(MODELS)
@pytest.mark.parametrize("sizes", ["fixed", "free"])
def test_exported_encode_and_step_follow_the_eager_model(case, sizes):
    def export(method, *arguments):
        auto = map_tensors(lambda x: {0: torch.export.Dim.DYNAMIC}, arguments)
        return exported(model, method, *arguments, dynamic_shapes=None if fixed else (auto,))

    model, fixed = case.build(TRACED), sizes == "fixed"
    memory = map_tensors(torch.Tensor.detach, model.encode(images(case, TRACED)))
    encode = export(case.kind.encode, images(case, TRACED))
    step = export(case.kind.step, TRACED.tokens()[..., 0], model.start(memory, 2), memory)

    batch = OTHER if fixed else replace(OTHER, real=OTHER.real[:2], lengths=OTHER.lengths[:2])
    ours, memory = encode(images(case, batch)), model.encode(images(case, batch))
    our_state, state = model.start(ours, 2), model.start(memory, 2)
    for tokens in batch.tokens().unbind(-1):
        our_hidden, our_state = step(tokens, our_state, ours)
        hidden, state = model.step(tokens, state, memory)
        assert_exact((our_hidden, our_state), (hidden, state))


class Captioning(nn.Module):
    def __init__(self, model, decode):
        super().__init__()
        self.model, self.decode = model, decode

    def forward(self, features, mask, triplets):
        rules = {"max_length": 3, "min_length": 1, "no_repeat_ngram": 2, "bad_endings": [5]}
        return self.decode(self.model, Inputs(features, mask, triplets), **rules).tokens


@pytest.mark.filterwarnings("ignore")  # the exporter's own, about torch's internals
@pytest.mark.parametrize(
    ("kind", "name"), [(toy.MODELS[0], "greedy"), *((kind, "beam") for kind in toy.MODELS[1:])]
)
def test_whole_decoding_exports_with_a_free_batch_and_runs_in_onnx_runtime(kind, name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    captioning, inputs = Captioning(toy.tiny_model(kind), toy.DECODERS[name]), toy.tiny_inputs()
    free = [{0: torch.export.Dim("images", min=1)}] * 3
    program = torch.export.export(
        captioning.eval(), (*select(inputs, torch.arange(2)),), dynamic_shapes=free
    )
    torch.onnx.export(program, f=tmp_path / "model.onnx", verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for rows in [2], [0, 1, 2, 3, 1]:
        batch = select(inputs, torch.tensor(rows))
        feed = {node.name: getattr(batch, node.name).numpy() for node in session.get_inputs()}
        expected = captioning(*batch).tolist()
        assert program.module()(*batch).tolist() == expected == session.run(None, feed)[0].tolist()
