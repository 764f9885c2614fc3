"""Features on any scale, and images of very different sizes."""

from itertools import product

import pytest
import torch

from capblocks import VisualSemanticEmbedding
from capblocks.errors import InputError
from capblocks.files import read_json
from capblocks.tokens import PAD
from capblocks.training import CrossEntropyObjective, EmbeddingObjective
from capblocks.training.corpus import Corpus
from tests.data.samples import train_quickly

COLOURS, THINGS = ["red", "blue", "green", "grey", "pink"], ["van", "boat", "kite", "bike", "tent"]
MULTI_MODAL = {"reward": "multi-modal", "embedding_epochs": 8, "scst_epochs": 1}
MULTI_MODAL |= {"embedding_batch_size": 25, "precision": "float32"}


def objects(change):
    random = torch.Generator().manual_seed(0)
    looks = dict(zip(COLOURS + THINGS, torch.randn(10, 16, generator=random), strict=True))
    items = [
        (change(looks[c] + looks[t] + 0.1 * torch.randn(3, 16, generator=random)), [f"a {c} {t}"])
        for _, c, t in product(range(4), COLOURS, THINGS)
    ]
    return {"train": items[25:], "val": items[:25]}


def test_the_embedding_network_learns_the_same_whatever_the_offset_and_scale(tmp_path):
    recalls = []
    for offset, scale in (0, 1), (10, 1), (-300, 100), (0, 1e-3):
        run = tmp_path / f"{offset} {scale}"
        train_quickly(objects(lambda x: scale * x + offset), run, **MULTI_MODAL)  # noqa: B023
        history = read_json(run / "history.json")
        recalls.append(max(e["score"] for e in history if e["phase"] == "embedding"))
    assert recalls == [recalls[0]] * 4
    assert recalls[0] > 0.7


@pytest.mark.parametrize("change", [torch.ones_like, torch.randn_like])
def test_scst_does_not_start_on_a_reward_at_chance(change, tmp_path):
    torch.manual_seed(0)
    with pytest.raises(InputError, match="no better than chance"):
        train_quickly(objects(change), tmp_path, **MULTI_MODAL)
    assert read_json(tmp_path / "history.json")[-1]["phase"] == "embedding"


def test_weights_bring_the_moments_that_they_were_trained_with():
    plain, centred, loaded = (VisualSemanticEmbedding(9, 4, 8) for _ in range(3))
    centred.standardize_like(5 + torch.randn(10, 4))
    features = torch.randn(2, 3, 4)
    for source in centred, plain:
        loaded.load_state_dict(source.state_dict())
        assert loaded.embed_images(features).equal(source.embed_images(features))


USUAL = torch.ones(4, 2), ["a dog runs"] * 5


@pytest.mark.parametrize(
    "large",
    [(USUAL[0], ["a dog runs"] * 150), (torch.ones(400, 2), USUAL[1]), (USUAL[0], ["a " * 900])],
)
def test_one_large_image_does_not_pad_the_others(large):
    corpus = Corpus([USUAL] * 15 + [large] + [USUAL] * 16, None, 1)
    usual, apart = corpus.read(range(32))()
    assert (usual.inputs.features.shape, usual.captions.shape) == ((31, 4, 2), (31, 5, 4))
    assert apart.image_index.tolist() == [15]


def test_data_as_uneven_as_cocos_stays_in_one_batch():
    items = [(torch.ones(10 + n, 2), ["a " * 10] * 5) for n in range(31)]
    corpus = Corpus([*items, (torch.ones(100, 2), ["a " * 50] * 7)], None, 1)
    assert len(corpus.read(range(32))()) == 1


def test_every_phase_steps_only_through_real_captions(tmp_path, monkeypatch):
    rows = {CrossEntropyObjective: 0, EmbeddingObjective: 0}
    forward, embed = CrossEntropyObjective.forward, VisualSemanticEmbedding.embed_captions

    def teacher_forced(self, inputs, captions, index):
        rows[CrossEntropyObjective] += captions[..., 0].numel()
        return forward(self, inputs, captions, index)

    def embedded(self, tokens):
        rows[EmbeddingObjective] += self.training * tokens[..., 0].numel()
        assert not self.training or (tokens[..., 0] != PAD).all()
        return embed(self, tokens)

    monkeypatch.setattr(CrossEntropyObjective, "forward", teacher_forced)
    monkeypatch.setattr(VisualSemanticEmbedding, "embed_captions", embedded)
    items = [USUAL] * 7 + [(USUAL[0], ["a dog runs"] * 150)]
    train_quickly({"train": items}, tmp_path, **MULTI_MODAL | {"embedding_epochs": 1})
    assert list(rows.values()) == [185, 185]
