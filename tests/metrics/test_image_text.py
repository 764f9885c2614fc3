import io
import pickle
from unittest.mock import patch

import pytest
import torch
import transformers as hf
from PIL import Image

from capblocks.data.extractors import image_text
from capblocks.errors import InputError
from capblocks.metrics import ImageTextScore, compare, score
from tests.metrics.judges import LIMIT, PROCESSORS, SIZES, TEXTS, noise_photos, save_judge
from tests.tuned.tape import NEEDS_CUDA

PHOTOS = noise_photos(3)


@pytest.fixture
def judge(judge_folder):
    return ImageTextScore(judge_folder, batch_size=2)


@torch.no_grad()
def own_similarity(model, pixels, tokens):
    """The model's logit, with its scale and bias undone."""
    logit = model(**pixels, **tokens).logits_per_image - getattr(model, "logit_bias", 0)
    return (logit / model.logit_scale.exp()).item()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
@pytest.mark.parametrize("family", PROCESSORS)
def test_it_is_the_models_own_similarity_for_each_pair_alone(family, device, tmp_path):
    model, processor, tokenizer = save_judge(tmp_path, family)
    texts, expected = [*TEXTS, "dog " * 40, ""], []
    for text, photo in zip(texts, PHOTOS + PHOTOS[:2], strict=True):
        how = {"truncation": True, "max_length": LIMIT, "return_tensors": "pt"}
        if family.startswith("Siglip"):
            how |= {"padding": "max_length", "padding_side": "right"}
            text = text.lower()
        tokens = {"input_ids": tokenizer(text, **how).input_ids}
        expected.append(own_similarity(model, processor(photo, return_tensors="pt"), tokens))
    with torch.autocast(device, torch.bfloat16), torch.backends.cudnn.flags(allow_tf32=False):
        found = ImageTextScore(tmp_path, device=device)(texts, PHOTOS + PHOTOS[:2])
    assert found.tolist() == pytest.approx(expected, abs=1e-5)


def test_the_real_siglip_gives_its_own_similarity(real_data):
    name = "google/siglip-base-patch16-224"
    try:
        judge = ImageTextScore(name, local_files_only=True)
    except InputError:
        pytest.skip(f"needs {name} in the Hub's cache")
    photo, text = min((real_data / "coco/photos").iterdir()), "A Zebra, juggling on the Moon."
    inputs = hf.AutoProcessor.from_pretrained(name, local_files_only=True)(
        text=text.lower(), images=Image.open(photo), padding="max_length", return_tensors="pt"
    )
    expected = own_similarity(judge.model.model, inputs.to(judge.model.device), {})
    assert judge([text], [photo]).item() == pytest.approx(expected, abs=1e-5)
    assert expected < 0


def test_each_photo_and_caption_is_embedded_once_however_it_is_given(judge, tmp_path):
    PHOTOS[0].save(path := tmp_path / "photo.png")
    model, texts = judge.model.model, [TEXTS[0], TEXTS[1]] * 2
    with (
        patch.object(model, "get_image_features", wraps=model.get_image_features) as photos,
        patch.object(model, "get_text_features", wraps=model.get_text_features) as captions,
    ):
        first = judge(texts, [PHOTOS[0], PHOTOS[1], PHOTOS[0].copy(), PHOTOS[1].copy()])
        again = judge(texts[:2], [io.BytesIO(path.read_bytes()), PHOTOS[1].copy()])
        from_files = judge(texts[:1] * 2, [path, str(path)])
    assert [len(call.kwargs["pixel_values"]) for call in photos.call_args_list] == [2, 1]
    assert [len(call.kwargs["input_ids"]) for call in captions.call_args_list] == [2]
    assert first.equal(again.repeat(2))
    torch.testing.assert_close(from_files, first[[0, 0]])


def test_a_file_that_changes_is_embedded_again(judge, tmp_path):
    for photo in PHOTOS[:2]:
        photo.save(path := tmp_path / "photo.png")
        torch.testing.assert_close(judge(TEXTS[:1], [path]), judge(TEXTS[:1], [photo]))


def test_more_than_is_remembered_still_scores(judge, judge_folder):
    with patch.multiple(image_text, _PHOTOS_KEPT=1, _TEXTS_KEPT=1):
        forgetful = ImageTextScore(judge_folder, batch_size=1)
    torch.testing.assert_close(forgetful(TEXTS * 2, PHOTOS * 2), judge(TEXTS * 2, PHOTOS * 2))
    assert len(forgetful.model._photos.vectors) == len(forgetful.model._texts.vectors) == 1


def test_a_special_token_in_a_caption_is_text(judge):
    # CLIP reads its vector at the first end mark, so what followed one would go unjudged.
    assert judge(["a </s> dog", "a </s> cats"], PHOTOS[:1] * 2).diff().abs() > 1e-4


def test_it_pickles_and_takes_a_prefix(judge, judge_folder):
    prefixed = pickle.loads(pickle.dumps(ImageTextScore(judge_folder, prefix="A ")))
    torch.testing.assert_close(prefixed(["dog"], PHOTOS[:1]), judge(["A dog"], PHOTOS[:1]))
    assert judge([], []).shape == judge.with_references([], [], []).shape == (0,)


def test_with_references_adds_the_closest_one(judge):
    vectors = judge.model.texts(TEXTS)
    closest = torch.stack([(vectors[1:] @ vectors[0]).max(), torch.tensor(1.0)])
    found = judge.with_references(TEXTS[:2], PHOTOS[:2], [TEXTS[1:], TEXTS])
    torch.testing.assert_close(found, (2.5 * judge(TEXTS[:2], PHOTOS[:2]) + closest) / 2)


def test_score_reports_it_with_and_without_references(judge):
    references = [[text] for text in reversed(TEXTS)]
    both = score(references, TEXTS, photos=PHOTOS, judge=judge)
    assert score(references, TEXTS).items() < both.items()
    assert both["ImageText"] == pytest.approx(judge(TEXTS, PHOTOS).mean().item())
    expected = judge.with_references(TEXTS, PHOTOS, references)
    assert both.per_image[1]["RefImageText"] == pytest.approx(expected[1].item())
    alone = score(None, TEXTS, photos=PHOTOS, judge=judge)
    assert alone == {"ImageText": both["ImageText"]}
    assert f"judge:{judge.name}" in alone.signature
    assert compare(alone, alone)["ImageText"].difference == 0


def test_bad_input_is_explained(judge, tmp_path):
    (broken := tmp_path / "broken.jpg").write_text("no photo")
    for candidates, photos, message in [
        ("a dog", PHOTOS, "candidates must be a list"),
        (["a dog"], "dog.jpg", "photos must be a list"),
        (["a dog"], PHOTOS, "1 candidates and photos for 3"),
        (["a dog"], [broken], "broken.jpg: not a photo"),
        (["a dog"], [tmp_path / "none.jpg"], "none.jpg"),
    ]:
        with pytest.raises(InputError, match=message):
            judge(candidates, photos)


def test_an_unsuitable_model_is_refused(tmp_path):
    hf.ViTModel(hf.ViTConfig(**SIZES)).save_pretrained(tmp_path / "vit")
    with pytest.raises(InputError, match="doesn't embed both photos and texts"):
        ImageTextScore(tmp_path / "vit")
    save_judge(tmp_path / "clip")
    for file in (tmp_path / "clip").glob("tokenizer*"):
        file.unlink()
    with pytest.raises(InputError, match="tokenizer"):
        ImageTextScore(tmp_path / "clip")
