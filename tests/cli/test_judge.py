import json
from pathlib import Path

import pytest
from datasets import Dataset, Image

from capblocks.metrics import ImageTextScore
from tests.metrics.judges import TEXTS, noise_photos

NAMES = ["1.png", "2.png", "3.png"]


@pytest.fixture
def expected(capblocks, judge_folder):
    Path("photos").mkdir()
    for name, photo in zip(NAMES, photos := noise_photos(3), strict=True):
        photo.save(f"photos/{name}")
    Path("references.csv").write_text("image,caption\n1.png,a dog\n2.png,cats\n3.png,a square\n")
    rows = [{"image_id": n, "caption": TEXTS[n - 1]} for n in (3, 1, 2)]
    Path("results.json").write_text(json.dumps(rows))
    return ImageTextScore(judge_folder)(TEXTS, photos)


@pytest.mark.parametrize("references", ["", "references.csv"])
def test_score_judges_photos_with_or_without_references(
    references, capblocks, expected, judge_folder
):
    command = f"score {references} results.json --photos photos --judge {judge_folder}"
    for _ in range(2):  # the second replaces the first's file
        status, output, _ = capblocks(f"{command} --json --per-image each.json")
        assert status == 0
    report = json.loads(output)
    assert report["ImageText"] == pytest.approx(expected.mean().item(), abs=1e-6)
    assert ("RefImageText" in report) == ("CIDEr-D" in report) == bool(references)
    each = [row["ImageText"] for row in json.loads(Path("each.json").read_text())]
    assert each == pytest.approx(expected[[2, 0, 1]].tolist(), abs=1e-6)
    assert "+0.0000" in capblocks(f"{command} --against results.json")[1]


def test_the_photos_may_be_inside_a_dataset(capblocks, expected, judge_folder):
    cells = [{"path": name, "bytes": Path("photos", name).read_bytes()} for name in NAMES]
    table = Dataset.from_dict({"image": cells, "caption": TEXTS}).cast_column("image", Image())
    table.to_parquet("table.parquet")
    command = f"score table.parquet results.json --photos table.parquet --judge {judge_folder}"
    found = json.loads(capblocks(f"{command} --json")[1])["ImageText"]
    assert found == pytest.approx(expected.mean().item(), abs=1e-6)


def test_results_alone_need_photos_that_are_there(capblocks, expected):
    assert "need --photos" in capblocks("score results.json")[0]
    Path("photos/2.png").unlink()
    assert "has no photo for 2" in capblocks("score results.json --photos photos")[0]


def test_train_takes_the_judge(capblocks, judge_folder):
    options = f"--reward image-text --photos scenes --judge {judge_folder} --xe-epochs 1"
    assert capblocks(f"train earlier/data --out run --preset tiny {options} --quiet")[0] == 0
    assert {"language", "vision"} < json.loads(Path("run/history.json").read_text())[-1][
        "train"
    ].keys()
