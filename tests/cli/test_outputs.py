"""An output replaces only an earlier output of its own kind."""

import json
import os
from pathlib import Path

import pytest

from capblocks.data.scenes import write_scenes
from capblocks.errors import InputError
from capblocks.files import json_text
from capblocks.inference.loading import load_model
from capblocks.outputs import VISIBLE, Kind, claimed
from tests.data.samples import assert_same_weights, contents, dump

EVALUATE = "evaluate earlier/run earlier/data --quiet"
PREPARE = "prepare scenes/captions.csv --features features --quiet"
RESULTS = [{"image_id": f"val-000{n}.png", "caption": "a square"} for n in (0, 1)]
OPTIONS = {
    f"{EVALUATE} --results": "out.json",
    "score scenes/captions.csv theirs.json --per-image": "out.json",
    f"{EVALUATE} --images scenes --report": "out.html",
    "caption earlier/run scenes/val-0000.png --quiet --report": "out.html",
    "bench AoABlock --size tiny --seconds 0 --no-compile --dtype float32 --plot": "out.svg",
}


@pytest.mark.parametrize(("command", "name"), OPTIONS.items())
def test_a_file_option_replaces_its_own_output_and_nothing_else(capblocks, command, name):
    dump(Path("theirs.json"), RESULTS)
    others = [
        Path("scenes/captions.csv").read_bytes(),
        Path("scenes/val-0000.png").read_bytes(),
        Path("earlier/data/images.json").read_bytes(),
        Path("earlier/run/history.json").read_bytes(),
        json.dumps(RESULTS).encode(),
        json_text(RESULTS * 2).encode(),
        json_text([RESULTS[0] | {"annotator": "7"}]).encode(),
        b'<!doctype html>\n<html lang="en">\n<p>My page',
        b"[\n  {\n    " + b'"image_id": ' + b"[" * 100_000,
    ]
    for content in others:
        Path(name).write_bytes(content)
        status, out, _ = capblocks(f"{command} {name}")
        assert status.startswith(f"error: {name} exists, and is not")
        assert (out, Path(name).read_bytes()) == ("", content)
    Path(name).write_bytes(b"")  # as mktemp leaves it
    for _ in range(2):
        assert capblocks(f"{command} {name}")[0] == 0
        assert Path(name).stat().st_size


def test_one_kind_of_output_does_not_replace_another(capblocks):
    capblocks(f"{EVALUATE} --results a.json")
    capblocks("score scenes/captions.csv a.json --per-image b.json")
    before = contents(Path())
    assert "is not a results file" in capblocks(f"{EVALUATE} --results b.json")[0]
    assert "is not a file of" in capblocks("score scenes/captions.csv a.json --per-image a.json")[0]
    assert "is a device" in capblocks(f"{EVALUATE} --results {os.devnull}")[0]
    assert contents(Path()) == before


@pytest.mark.parametrize("content", ['{"mine": 1}\n', "[1]\n", ""])
@pytest.mark.parametrize(
    ("command", "marker"),
    [(PREPARE, "journal.jsonl"), (PREPARE, "dataset.json"), ("train earlier/data", "run.json")],
)
def test_a_files_name_does_not_make_a_folder_ours(capblocks, command, marker, content):
    Path("mine").mkdir()
    for name in marker, "images.json", "history.json":
        Path("mine", name).write_text(content)
    before = contents(Path("mine"))
    assert "already holds other files" in capblocks(f"{command} --out mine")[0]
    assert (contents(Path("mine")), len(list(Path("mine").iterdir()))) == (before, 3)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "vocab.json"])
def test_a_model_does_not_replace_another_librarys_files(finished_work, tmp_path, name):
    model = load_model(finished_work / "earlier/run", "cpu")
    dump(tmp_path / name, {"model_type": "gpt2"})
    with pytest.raises(InputError, match=f"such as {name}, and is not a model"):
        model.save_pretrained(tmp_path)
    assert contents(tmp_path) == {name: b'{"model_type": "gpt2"}'}


def test_a_model_saved_beside_other_files_or_into_a_run_is_the_one_loaded(capblocks):
    model = load_model("earlier/run", "cpu")
    for folder in "scenes", "scenes", "earlier/run":
        model.head.bias.data += 1
        model.save_pretrained(folder)
        assert_same_weights(load_model(folder, "cpu"), model)


def test_scenes_are_not_drawn_over_a_users_captions(tmp_path):
    (tmp_path / "captions.csv").write_text("mine")
    with pytest.raises(InputError, match=r"such as captions\.csv"):
        write_scenes(tmp_path, {"train": 1})
    for seed in range(2):
        write_scenes(tmp_path / "scenes", {"train": 1}, seed)


def test_a_folder_has_one_writer_at_a_time(tmp_path):
    kind = Kind("a test", lambda folder: True, VISIBLE)
    with claimed(tmp_path, kind), pytest.raises(InputError, match="another process"):  # noqa: SIM117
        with claimed(tmp_path, kind):
            pass
