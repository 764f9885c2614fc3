"""Training on a user's own `Dataset`, and a user's own captioner."""

import pytest
import torch
from torch.utils.data import TensorDataset

from capblocks import Vocabulary
from capblocks.data.examples import collate_captions
from capblocks.errors import InputError
from capblocks.inference import evaluate
from examples.custom_captioner import AttentiveGRU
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
