"""Three lines to a caption, and a model on the Hub."""

import io
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import create_autospec

import huggingface_hub
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from capblocks import CaptionPipeline, Vocabulary, teacher_force
from capblocks.data.examples import collate_captions, collate_inputs
from capblocks.data.extractors.pipeline import PhotoPipeline
from capblocks.errors import InputError
from capblocks.inference import Decoding, caption
from tests.data.samples import draw_scenes, prepare_scenes, train_quickly


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    data = prepare_scenes(draw_scenes(folder / "scenes"), folder / "data")
    options = {"xe_epochs": 12, "xe_batch_size": 4, "max_length": None, "beams": 3}
    train_quickly({"train": data["train"]}, folder / "run", **options)
    return folder


@pytest.fixture(scope="module")
def pipeline(work):
    return CaptionPipeline(work / "run", precision="float32")


@pytest.fixture(scope="module")
def photos(work):
    return sorted(work.glob("scenes/train-*.png"))[:4]


def lying_down(path):
    photo, exif = Image.open(path).rotate(90), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo.save(file := io.BytesIO(), "PNG", exif=exif)
    return Image.open(file)


FORMS = {
    "text": str,
    "bytes": Path.read_bytes,
    "a cell of a dataset": lambda path: {"bytes": path.read_bytes(), "path": None},
    "a file": lambda path: io.BytesIO(path.read_bytes()),
    "PIL": Image.open,
    "PIL with alpha": lambda path: Image.open(path).convert("RGBA"),
    "PIL with a rotation": lying_down,
    "an array": lambda path: np.array(Image.open(path)),
    "floats": lambda path: np.array(Image.open(path)) / 255,
    "a tensor": lambda path: torch.tensor(np.array(Image.open(path))).permute(2, 0, 1) / 255,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_photo_in_any_form_gets_the_caption_of_its_file(form, pipeline, photos):
    expected = pipeline(photos)
    assert len(set(expected)) > 1
    assert pipeline([form(photo) for photo in photos]) == expected
    assert pipeline(form(photos[1])) == expected[1]


def test_lists_of_any_kind_keep_their_order_and_nothing_is_loaded_again(
    pipeline, photos, work, monkeypatch
):
    expected = list(caption(work / "run", photos, precision="float32", progress=False).values())
    monkeypatch.setattr(PhotoPipeline, "_build", pytest.fail)
    assert pipeline(np.stack([np.array(Image.open(photo)) for photo in photos])) == expected
    assert pipeline(iter(photos * 2), batch_size=3) == expected * 2
    assert pipeline(np.array([str(photo) for photo in photos])) == expected
    assert (pipeline([]), pipeline(photos[:1])) == ([], expected[:1])


@pytest.mark.parametrize("n_best", [1, 5])
def test_the_n_best_come_with_their_scores(pipeline, photos, n_best):
    ranked, model = pipeline(photos[0], n_best=n_best, beams=1), pipeline.model
    assert len({text for text, _ in ranked}) == n_best
    assert ranked == sorted(ranked, key=lambda found: -found.score)
    inputs = collate_inputs(list(pipeline.examples(photos[:1])), None, None)
    inputs = inputs._replace(features=inputs.features.to(device := model.head.weight.device))
    for text, score in ranked:
        tokens = collate_captions([[model.vocabulary.encode(text)]]).to(device)
        log_probs = model.head(teacher_force(model, inputs, tokens)).log_softmax(-1)
        total = log_probs.gather(-1, tokens[..., None]).sum().item()
        assert score == pytest.approx(total / tokens.numel() ** 0.7, abs=1e-3)


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("prefix", ["There is a", "a photo of", "Look:", '"'])
def test_a_prefix_stays_as_typed_and_is_continued(pipeline, photos, prefix, beams):
    for text in pipeline(photos, prefix=prefix, beams=beams):
        assert text.startswith(prefix)
        assert len(text.split()) > len(prefix.split())
        assert "UNK" not in text


@pytest.mark.parametrize(
    ("prefix", "expected"),
    [("a ", "a dog."), ("A:", "A: dog."), ('A "', 'A "dog.'), ("A (", "A (dog."), ("A-", "A-dog.")],
)
def test_what_a_prefix_ends_in_takes_the_place_of_the_next_gap(prefix, expected):
    vocabulary = Vocabulary.build(["A dog."], min_count=1)
    tokens = vocabulary.encode(prefix) + vocabulary.encode("dog")
    assert Decoding(prefix=prefix).text(vocabulary, tokens) == expected


@pytest.mark.parametrize(
    ("photo", "message"),
    [
        (b"text", "given as bytes: not a photo"),
        ("absent.jpg", "absent.jpg: no such file"),
        (7, "expected a photo"),
        (np.zeros((5, 6, 7)), r"shape \[5, 6, 7\]"),
        (np.full((5, 6, 3), -1.5), "not normalised"),
    ],
)
def test_what_is_no_photo_is_named(pipeline, photo, message):
    with pytest.raises(InputError, match=message):
        pipeline(photo)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A folder that stands in for a repository, behind the client's own signatures."""
    (repository := tmp_path / "hub").mkdir()
    api = create_autospec(huggingface_hub.HfApi)
    api().create_repo.return_value = SimpleNamespace(repo_id="owner/name")
    api().list_repo_files.side_effect = lambda _: [file.name for file in repository.iterdir()]
    api().hf_hub_download.side_effect = lambda _, name: repository / name
    api().upload_folder.side_effect = lambda folder_path, **_: shutil.copytree(
        folder_path, repository, dirs_exist_ok=True
    )
    download = create_autospec(huggingface_hub.snapshot_download, return_value=repository)
    monkeypatch.setattr(huggingface_hub, "HfApi", api)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    return SimpleNamespace(folder=repository, api=api, download=download)


def test_a_pushed_model_has_a_card_and_loads_by_name(pipeline, photos, hub):
    pipeline.model.push_to_hub("name", token="secret", private=True)
    hub.api.assert_called_with(token="secret")
    card = huggingface_hub.ModelCard.load(hub.folder / "README.md")
    assert card.data.pipeline_tag == "image-to-text"
    assert 'CaptionPipeline("owner/name")' in card.text
    options = {"token": "secret", "cache_dir": "cache", "local_files_only": True}
    assert CaptionPipeline("owner/name", precision="float32", **options)(photos) == pipeline(photos)
    assert options.items() <= hub.download.call_args.kwargs.items()


def test_pushing_replaces_only_an_earlier_model(pipeline, hub):
    (hub.folder / "README.md").write_text("mine")
    for _ in range(2):
        pipeline.model.push_to_hub("owner/name")
    (hub.folder / "config.json").write_text('{"model_type": "gpt2"}')
    with pytest.raises(InputError, match="the repository owner/name already holds other files"):
        pipeline.model.push_to_hub("owner/name")
    assert (hub.folder / "README.md").read_text() == "mine"
