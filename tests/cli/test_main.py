"""The commands, through the entry point that the installed script calls."""

import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.data.samples import (
    contents,
    dump,
    photo_names,
)

FROM_PHOTOS = "prepare scenes/captions.csv --images scenes --backbone shapes --out"
FROM_FEATURES = "prepare scenes/captions.csv --features features --out"
SCORE = "score scenes/captions.csv results.json"


@pytest.mark.parametrize("quiet", ["", "--quiet"])
def test_from_photos_to_scores(capblocks, quiet):
    settings = "--xe-epochs 1 --set max_length=6 --set xe_rate=1e-3 --set model.ordered=False"
    outputs = []
    for command in (
        f"{FROM_PHOTOS} data",
        f"train data --model scene-graph-aoa --preset tiny --seed 3 {settings} --out run",
        "caption run/model scenes --json",
        "evaluate run data --split test --json --results new/results.json",
    ):
        status, out, err = capblocks(f"{command} {quiet}")
        assert (status, bool(err)) == (0, not quiet), err
        outputs.append(out)
    prepared, _, captioned, evaluated = outputs
    assert re.search(r"train: 12 images, 60 captions; [\d.]+% of triplet words", prepared)
    identity = json.loads(Path("run/run.json").read_text())["identity"]
    assert [identity[name] for name in ("seed", "xe_rate", "model.ordered")] == [3, 1e-3, False]
    assert [result["image_id"] for result in json.loads(captioned)] == photo_names(Path("scenes"))
    _, scored, _ = capblocks("score scenes/captions.csv new/results.json --json")
    assert json.loads(scored) == json.loads(evaluated)


def test_a_model_with_itself_is_an_ensemble_that_captions_alike(capblocks):
    for command in (
        "caption earlier/run scenes --report page.html",
        "evaluate earlier/run earlier/data",
    ):
        alone = capblocks(f"{command} --quiet")
        assert alone[0] == 0
        assert capblocks(f"{command} --quiet --with earlier/run/model") == alone


@pytest.mark.parametrize("out", ["", "--out kept"])
def test_the_demo_prints_captions_and_keeps_its_work_only_if_asked(capblocks, monkeypatch, out):
    monkeypatch.setattr("capblocks.demo._SCENES", {"train": 8, "val": 2, "test": 3})
    before = set(Path().iterdir())
    status, printed, _ = capblocks(f"demo --quiet {out}")
    assert status == 0
    assert re.search(r"CIDEr-D.*% of 3 held-out captions", printed, re.DOTALL)
    assert set(Path().iterdir()) - before == ({Path("kept")} if out else set())


def test_photos_that_share_a_name_keep_their_paths(capblocks):
    Path("more").mkdir()
    copy, photo = Path("more/val-0000.png"), Path("scenes/val-0000.png")
    shutil.copy(photo, copy)
    command = f"caption earlier/run more {photo.as_posix()} scenes/val-0001.png"
    ids = [result["image_id"] for result in json.loads(capblocks(f"{command} --json")[1])]
    assert ids == [str(copy), str(photo), "val-0001.png"]
    assert capblocks(command)[1].startswith(f"{copy}\t")


def test_score_can_be_told_that_numbers_are_file_names(capblocks):
    images = [{"id": 1, "file_name": "2.jpg"}, {"id": 2, "file_name": "1.jpg"}]
    results = [{"image_id": 1, "caption": "dogs"}, {"image_id": 2, "caption": "cats"}]
    dump(Path("coco.json"), {"images": images, "annotations": results})
    dump(Path("results.json"), results)
    for join, rouge in ("auto", 1), ("name", 0):
        _, out, _ = capblocks(f"score coco.json results.json --json --join {join}")
        assert json.loads(out)["ROUGE-L"] == rouge


def test_an_empty_generated_caption_scores_zero(capblocks):
    dump(Path("results.json"), [{"image_id": f"val-000{n}.png", "caption": ""} for n in (0, 1)])
    assert json.loads(capblocks(f"{SCORE} --json")[1])["CIDEr-D"] == 0


def truncated(path):
    return lambda: Path(path).write_bytes(Path(path).read_bytes()[:100])


def features(array):
    return lambda: np.savez("features/val-0001.png.npz", feat=array)


def results(*names):
    return lambda: dump(Path("results.json"), [{"image_id": n, "caption": "a"} for n in names])


def written(path, content):
    return lambda: Path(path).write_bytes(content)


def nothing():
    pass


@pytest.mark.parametrize(
    ("damage", "command", "message"),
    [
        (truncated("scenes/val-0001.png"), f"{FROM_PHOTOS} new", "val-0001.png"),
        (truncated("scenes/val-0001.png"), f"{FROM_PHOTOS} earlier/data", "other inputs"),
        (truncated("scenes/val-0001.png"), "caption earlier/run scenes --json", "val-0001.png"),
        (Path("scenes/val-0001.png").unlink, f"{FROM_PHOTOS} new", "scenes has no .*val-0001"),
        (truncated("features/val-0001.png.npz"), f"{FROM_FEATURES} new", "val-0001.png.npz"),
        (features([[np.nan] * 6]), f"{FROM_FEATURES} new", "val-0001.png.npz.*NaN"),
        (features([[1.0] * 7]), f"{FROM_FEATURES} new", "val-0001.png.npz.*7 wide"),
        (features(np.array([{}])), f"{FROM_FEATURES} new", "val-0001.png.npz.*pickle"),
        (
            Path("features/val-0001.png.npz").unlink,
            f"{FROM_FEATURES} new",
            "features: no features for val-0001.png",
        ),
        (
            truncated("scenes/scene_graphs.json"),
            f"{FROM_PHOTOS} new --triplets scenes/scene_graphs.json",
            "scene_graphs.json",
        ),
        (written("scenes/captions.csv", pickle.dumps([])), f"{FROM_PHOTOS} new", "csv.*pickle"),
        (
            written("a.txt", b"val-0001.png"),
            f"{FROM_PHOTOS} new --split train=a.txt --split val=a.txt",
            "a.txt: val-0001.png is in two splits",
        ),
        (results("val-0000.png", "x.png"), SCORE, "results.json, result 2.*'x.png' isn't in"),
        (results("val-0000.png", "val-0000"), SCORE, "results.json, result 2.*has a result"),
        (truncated("earlier/data/features.bin"), "train earlier/data --out new", "features.bin"),
        (truncated("earlier/data/images.json"), "train earlier/data --out new", "images.json"),
        (
            truncated("earlier/run/model/model.safetensors"),
            "caption earlier/run scenes",
            "model.safetensors",
        ),
        (nothing, f"{FROM_PHOTOS} earlier/run", "already holds other files"),
        (nothing, f"{FROM_PHOTOS} new --split train", "NAME=VALUE"),
        (nothing, f"{FROM_PHOTOS} new --join both", "auto, id or name"),
        (nothing, f"{FROM_PHOTOS} new --detector ./absent", "no vision model's folder"),
        (nothing, "demo --out earlier", "already holds other files"),
        (nothing, "train scenes --out new", "scenes is not a capblocks dataset"),
        (nothing, "train earlier/data --out earlier/run", "choose a new folder"),
        (nothing, "train earlier/data --out new --set out=other", "no setting 'out'"),
        (nothing, "caption earlier/run absent.jpg", "absent.jpg"),
        (nothing, "caption earlier/run features", "holds no photos"),
        (nothing, "caption earlier/run scenes --beams 0", "at least 1"),
        (nothing, "caption earlier/run scenes --device abacus", "abacus"),
        (nothing, "caption earlier/absent scenes", "no model folder"),
        (nothing, "evaluate earlier/run earlier/data --results scenes", "scenes is a folder"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_earlier_output_whole(
    capblocks, damage, command, message
):
    damage()
    before = contents(Path("earlier"))
    status, out, err = capblocks(command if command == SCORE else f"{command} --quiet")
    # Python prints an exit status that is text, and exits with 1.
    assert re.fullmatch(f"error: .*{message}.*", status)
    assert (out, err) == ("", "")
    assert contents(Path("earlier")) == before
