"""Training on a user's own `Dataset`, and a user's own captioner."""

from functools import partial

import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset

from capblocks import CaptionPipeline, MultiModalReward, Vocabulary
from capblocks.data.examples import collate_captions
from capblocks.errors import InputError
from capblocks.files import read_json
from capblocks.inference import evaluate
from capblocks.inference.loading import load_model
from capblocks.tokens import PAD
from examples.custom_captioner import AttentiveGRU
from examples.pixels import Photos, PixelCaptioner
from tests.data.samples import assert_same_weights, train_quickly

TEXTS = ["a red dog runs", "two cats sleep", "the bus waits here", "one bird"]
VOCABULARY = Vocabulary.build(TEXTS, min_count=1)
FEATURES = torch.randn(4, 3, 6, generator=torch.Generator().manual_seed(0))
IDS = collate_captions([[VOCABULARY.encode(text)] for text in TEXTS])
TUPLES = [(features, [text]) for features, text in zip(FEATURES, TEXTS, strict=True)]
SAME_DATA = {
    "one text": [(features, text) for features, (text,) in TUPLES],
    "arrays": [(features.double().numpy(), texts) for features, texts in TUPLES],
    "with gradients": [(features.clone().requires_grad_(), texts) for features, texts in TUPLES],
    "dictionaries": [{"features": f, "captions": texts, "other": 0} for f, texts in TUPLES],
    "lists of ids": [(features, [VOCABULARY.encode(text)]) for features, (text,) in TUPLES],
    "tables of ids": TensorDataset(FEATURES, IDS),
    "one row of ids": TensorDataset(FEATURES, IDS[:, 0]),
    "padding rows": TensorDataset(FEATURES, torch.cat([IDS, torch.zeros_like(IDS)], 1)),
}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return train_quickly({"train": TUPLES}, tmp_path_factory.mktemp("run"))


@pytest.mark.parametrize("form", SAME_DATA)
def test_every_form_of_a_dataset_trains_the_same_model(expected, tmp_path, form):
    data = dict.fromkeys(["train", "val"], SAME_DATA[form])
    assert_same_weights(train_quickly(data, tmp_path, vocabulary=VOCABULARY), expected)


def test_ids_from_a_tensor_become_plain_numbers(expected):
    data = [(*item, None, n) for item, n in zip(TUPLES, torch.arange(4) + 7, strict=True)]
    assert evaluate(expected, data, progress=False)[0].keys() == {7, 8, 9, 10}


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ((torch.ones(3, 5), ["a dog"]), r"image 4 has features of shape \[3, 5\]"),
        ((torch.full((3, 6), torch.nan), ["a dog"]), "image 4 has NaN"),
        ((None, ["a dog"]), "image 4 has features of shape"),
        ((FEATURES[0], []), "image 4 has no captions"),
        ((FEATURES[0], [[999]]), "image 4 .* id 999 is outside"),
        (FEATURES[0], "item 4 must be"),
    ],
)
def test_a_bad_item_is_named(tmp_path, item, message):
    with pytest.raises(InputError, match=message):
        train_quickly({"train": [*TUPLES, item]}, tmp_path, vocabulary=VOCABULARY)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"test": TUPLES}, {}, 'no "train" split'),
        ({"train": []}, {}, "no training images"),
        ({"train": TUPLES, "val": TUPLES[:1]}, {}, "at least two validation images"),
        ({"train": TUPLES[:1]}, {"scst_epochs": 1}, "at least two training images"),
        ({"train": TUPLES}, {"model": "scene-graph-aoa"}, "needs triplets and the data has none"),
        (
            {"train": [*TUPLES, (torch.ones(6), ["a dog"])]},
            {"region_dropout": 0.5},
            r"image 4 has features of shape \[6\]",
        ),
    ],
)
def test_data_that_cannot_serve_is_refused(tmp_path, data, options, message):
    with pytest.raises(InputError, match=message):
        train_quickly(data, tmp_path, **options)


def test_two_images_with_one_id_cannot_be_evaluated(expected):
    with pytest.raises(InputError, match="two images have the id 7"):
        evaluate(expected, [(*item, None, 7) for item in TUPLES], progress=False)


def test_ids_need_their_vocabulary(tmp_path):
    with pytest.raises(InputError, match="pass the vocabulary"):
        train_quickly({"train": SAME_DATA["tables of ids"]}, tmp_path)


def test_an_own_captioner_learns_through_all_phases_and_loads_again(tmp_path):
    torch.manual_seed(0)
    options = {"xe_epochs": 25, "scst_epochs": 1, "reward": "multi-modal", "vocabulary": VOCABULARY}
    model, again = (
        train_quickly(
            {"train": TUPLES}, tmp_path, model=AttentiveGRU(len(VOCABULARY), 6), **options
        )
        for _ in range(2)
    )
    assert list(evaluate(model, TUPLES, progress=False)[0].values()) == TEXTS
    assert_same_weights(again, model)


def test_a_head_that_does_not_fit_the_vocabulary_is_refused(tmp_path):
    with pytest.raises(InputError, match="head has 99 outputs"):
        train_quickly({"train": TUPLES}, tmp_path, model=AttentiveGRU(99, 6))


SCST = {"scst_epochs": 1, "xe_epochs": 2}


def brevity(weight):
    return lambda tokens, image_index: -weight * (tokens != PAD).sum(-1)


def test_an_own_reward_is_learnt(tmp_path):
    options = {"reward": brevity(1), "scst_epochs": 12, "scst_rate": 1e-2, "temperature": 1}
    train_quickly({"train": TUPLES}, tmp_path, **options)
    _, first, *_, last = read_json(tmp_path / "history.json")
    assert last["train"]["reward"] > first["train"]["reward"] + 1


def test_an_own_term_mixes_with_the_corpus_s_cider_d(tmp_path):
    def mixed(cider, vocabulary):
        def birds(tokens, image_index):
            return torch.tensor(
                [[1.0 + ("bird" in x) for x in r] for r in vocabulary.decode(tokens)]
            )

        return MultiModalReward(cider, lambda t, i: birds(t, i).to(t.device), 0.25)

    for name, options in ("own", {"make_reward": mixed}), ("plain", {}):
        train_quickly({"train": TUPLES}, tmp_path / name, **SCST, **options)
    own, plain = (read_json(tmp_path / x / "history.json")[-1]["train"] for x in ("own", "plain"))
    assert own["language"] == pytest.approx(plain["reward"])
    assert own["reward"] == pytest.approx(0.25 * own["language"] + 0.75 * own["vision"])


def test_a_run_knows_its_reward_and_its_optimiser(tmp_path):
    train = partial(train_quickly, {"train": TUPLES}, tmp_path, **SCST)
    train(reward=brevity(1), callbacks=[lambda event: event.kind == "epoch"])
    for options, message in [
        ({"reward": brevity(2)}, "reward's first scores"),
        ({}, "reward = 'your own <lambda>', not 'cider'"),
        ({"reward": brevity(1), "optimizer": "Adam"}, "optimizer = None"),
        ({"reward": lambda tokens, index: index}, "reward must"),
    ]:
        with pytest.raises(ValueError, match=message):
            train(**options)
    train(reward=brevity(1))
    assert [entry["phase"] for entry in read_json(tmp_path / "history.json")] == [
        "xe",
        "xe",
        "scst",
    ]


def test_an_optimiser_s_own_rate_falls_for_scst_which_starts_it_anew(tmp_path):
    model, steps = AttentiveGRU(len(VOCABULARY), 6), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)
    optimizer.register_step_pre_hook(
        lambda o, *_: steps.append((o.param_groups[0]["lr"], bool(o.state)))
    )
    options = {"schedule": "step", "warm_up": 0, "xe_rate": 1, "scst_rate": 0.25, **SCST}
    train_quickly({"train": TUPLES}, tmp_path, model=model, optimizer=optimizer, **options)
    assert steps == [(0.5, False), (0.5, True), (0.125, False)]


@pytest.mark.parametrize("phase", ["xe", "embedding", "scst"])
def test_a_callback_stops_any_phase_and_the_run_resumes(tmp_path, phase):
    train = partial(train_quickly, {"train": TUPLES}, reward="multi-modal", xe_batch_size=2, **SCST)
    seen = []
    train(tmp_path / "run", callbacks=[seen.append, lambda event: event.phase == phase])
    assert (seen[-1].phase, seen[-1].step) == (phase, 1)
    assert_same_weights(train(tmp_path / "run"), train(tmp_path / "calm"))


def test_a_backbone_learns_from_augmented_pixels_and_captions_photos(tmp_path):
    captions, backbones = {}, []
    for colour in "red", "green", "blue", "yellow":
        Image.new("RGB", (48, 48), colour).save(tmp_path / f"{colour}.png")
        captions[tmp_path / f"{colour}.png"] = [f"A {colour} wall."]
    data = {"train": Photos(captions, augments=True), "val": Photos(captions)}
    options = {"model": PixelCaptioner, "xe_epochs": 25, "patience": 25, "scst_epochs": 1}
    options["callbacks"] = [lambda event: backbones.append(event.module.backbone[0].weight.clone())]
    train_quickly(data, tmp_path / "run", **options)
    assert not backbones[0].equal(backbones[-1])
    pipeline = CaptionPipeline(tmp_path / "run", model_class=PixelCaptioner)
    assert [[text] for text in pipeline(list(captions))] == list(captions.values())


class TwoViews(AttentiveGRU):
    def __init__(self, words, width=6):
        super().__init__(words, width)

    def encode(self, inputs):
        return super().encode(inputs["views"][0] + inputs["views"][1] * inputs["scale"])


def test_a_model_takes_any_tree_of_inputs(tmp_path):
    items = [({"views": (f, f.double().numpy()), "scale": torch.ones(1, 1)}, t) for f, t in TUPLES]
    options = {"xe_epochs": 25, "patience": 25, "scst_epochs": 1, "region_dropout": 0.5}
    train_quickly({"train": items, "val": items}, tmp_path, model=TwoViews, **options)
    captions, _ = evaluate(tmp_path, items, model_class=TwoViews, progress=False)
    assert list(captions.values()) == TEXTS
    for options, message in [
        ({}, r"takes features \[N, D\]"),
        ({"model": TwoViews, "reward": "multi-modal", **SCST}, "a reward of your own"),
    ]:
        with pytest.raises(InputError, match=message):
            train_quickly({"train": items}, tmp_path / "new", **options)
    items[0][0]["scale"] = torch.ones(2)
    with pytest.raises(InputError, match="tensors of one shape"):
        evaluate(tmp_path, items, model_class=TwoViews, progress=False)


def test_a_module_that_was_built_elsewhere_loads_by_its_class(tmp_path):
    model = train_quickly({"train": TUPLES}, tmp_path, model=AttentiveGRU(len(VOCABULARY), 6, 8))
    with pytest.raises(InputError, match="don't fit together"):
        load_model(tmp_path, None, AttentiveGRU)
    assert_same_weights(load_model(tmp_path, None, partial(AttentiveGRU, dim=8)), model)
