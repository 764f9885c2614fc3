"""However an extraction stops, the same call again gives the same dataset."""

from pathlib import Path

import pytest

from capblocks.data import PreparedDataset, preparation, prepared
from capblocks.data.extractors import pipeline
from capblocks.data.region_store import RegionStore
from capblocks.errors import InputError
from tests.data.samples import (
    contents,
    draw_scenes,
    interrupt,
    photo_names,
    prepare_scenes,
    write_features,
)


@pytest.fixture
def scenes(tmp_path):
    return draw_scenes(tmp_path / "scenes")


@pytest.fixture
def stop(scenes, tmp_path, monkeypatch):
    def stop(*where, **options):
        interrupt(monkeypatch, *where)
        with pytest.raises(KeyboardInterrupt):
            prepare_scenes(scenes, tmp_path / "data", **options)

    return stop


@pytest.fixture
def resume(scenes, tmp_path, monkeypatch):
    """Finishes the dataset, compares it with an undisturbed one, and counts the photos read."""

    def resume(**options):
        expected = contents(prepare_scenes(scenes, tmp_path / "undisturbed", **options).folder)
        opened, open_photo = [], pipeline.open_photo
        monkeypatch.setattr(pipeline, "open_photo", lambda p: opened.append(p) or open_photo(p))
        assert contents(prepare_scenes(scenes, tmp_path / "data", **options).folder) == expected
        return len(opened)

    return resume


def test_finished_photos_are_not_read_again(stop, resume, tmp_path):
    stop(RegionStore, "add", 12)
    with pytest.raises(InputError, match="not a capblocks dataset"):
        PreparedDataset(tmp_path / "data")
    assert resume() == 20 - 11


def test_after_a_corrupt_photo_is_replaced(scenes, resume, tmp_path):
    photo = scenes / "test-0000.png"
    whole = photo.read_bytes()
    photo.write_bytes(whole[:60])
    with pytest.raises(InputError, match=r"test-0000\.png"):
        prepare_scenes(scenes, tmp_path / "data")
    photo.write_bytes(whole)
    assert resume() == 4


@pytest.mark.parametrize(
    ("name", "ending"),
    [("journal.jsonl", b""), ("journal.jsonl", b"\0\n"), ("features.bin", b""), ("boxes.bin", b"")],
)
def test_after_a_file_is_cut_off(stop, resume, tmp_path, name, ending):
    stop(RegionStore, "add", 12)
    path = tmp_path / "data" / name
    path.write_bytes(path.read_bytes()[:-5] + ending)
    assert resume() == 20 - 10


@pytest.mark.parametrize("where", [(preparation, "write_dataset"), (prepared, "write_json", 2)])
def test_after_a_crash_between_the_last_steps(stop, resume, where):
    stop(*where)
    assert resume() == 0


def test_after_a_crash_before_the_journal_is_removed(stop, resume, tmp_path):
    stop(Path, "unlink", 3)
    assert {"dataset.json", "journal.jsonl"} <= set(contents(tmp_path / "data"))
    assert resume() == 0


def test_while_copying_features(scenes, stop, resume, tmp_path):
    write_features(tmp_path / "features", photo_names(scenes))
    options = {"features": tmp_path / "features", "images": scenes, "detector": "shapes"}
    stop(RegionStore, "append", 20 + 7, **options)
    assert resume(**options) == 0


def test_work_done_with_other_settings_is_not_reused(scenes, stop, resume):
    stop(RegionStore, "add", 12, triplets=scenes / "scene_graphs.json")
    assert resume() == 20
