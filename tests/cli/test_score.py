import json
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from capblocks import metrics
from capblocks.cli.score import score
from capblocks.errors import InputError

CAPTIONS = ["A dog runs on the grass.", "Two cats sleep on a bed.", "A red bus on the street."]
GENERATED = ["a dog on the grass", "two cats sleep on a", ""]
EXPECTED = metrics.score({i: [c] for i, c in enumerate(CAPTIONS)}, dict(enumerate(GENERATED)))

app = typer.Typer()
app.command()(score)


def run(*options, references="references.json"):
    result = CliRunner().invoke(app, [references, "results.json", *options], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def write_references(names=("dog.jpg", "cats.jpg", "bus.jpg", "uncaptioned.jpg")):
    images = [{"id": i, "file_name": name} for i, name in enumerate(names, 1)]
    annotations = [{"image_id": i, "caption": caption} for i, caption in enumerate(CAPTIONS, 1)]
    Path("references.json").write_text(json.dumps({"images": images, "annotations": annotations}))


def write_results(ids=(1, 2, 3), captions=GENERATED, name="results.json"):
    records = [{"image_id": i, "caption": c} for i, c in zip(ids, captions, strict=False)]
    Path(name).write_text(json.dumps(records))


def assert_expected_scores(output):
    report = json.loads(output)
    assert {metric: report[metric] for metric in EXPECTED} == dict(EXPECTED)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_references()
    write_results()


def test_json_is_one_object_with_unscaled_scores_on_top():
    assert json.loads(run("--json")) == {
        **EXPECTED,
        "images": 3,
        "signature": EXPECTED.signature,
        "intervals": {metric: list(bounds) for metric, bounds in EXPECTED.intervals().items()},
        "diagnostics": {"mean_length": 10 / 3, "distinct": 1, "bad_endings": 1 / 3},
    }


def test_the_table_has_a_row_for_each_metric_and_the_signature():
    lines = run().splitlines()
    assert [line.split()[:2] for line in lines[1:7]] == [
        [metric, f"{value:.4f}"] for metric, value in EXPECTED.items()
    ]
    assert lines[-1] == EXPECTED.signature


@pytest.mark.parametrize(
    ("names", "ids"),
    [
        (["dog.jpg", "cats.jpg", "bus.jpg"], ["1", "002", 3.0]),
        (["dog.jpg", "cats.jpg", "bus.jpg"], ["photos/dog.jpg", "cats", 3]),
        ([None, None, None], ["COCO_val2014_000000000001.jpg", "2.jpg", 3]),
        (["2.jpg", "3.jpg", "1.jpg"], [1, 2, "3"]),
        (["2.jpg", "3.jpg", "1.jpg"], ["2.jpg", "3.jpg", "1.jpg"]),
        (["70.jpg", "80.jpg", "90.jpg"], [70, 80, 90]),
        (["a/x.jpg", "b/x.jpg", "bus.jpg"], ["a/x.jpg", 2, 3]),
    ],
)
def test_results_name_images_by_id_or_by_file(names, ids):
    write_references(names)
    write_results(ids)
    assert_expected_scores(run("--json"))


def test_references_may_be_a_flickr_file():
    Path("tokens.txt").write_text("".join(f"{i}.jpg#0\t{c}\n" for i, c in enumerate(CAPTIONS, 1)))
    assert_expected_scores(run("--json", references="tokens.txt"))


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([1, 9], "result 2: image 9 isn't in references.json"),
        ([1, "2.jpg"], "result 2: image '2.jpg' isn't in references.json"),
        ([1, "1"], "result 2: image '1' appears twice"),
        ([1, "dog.jpg"], "result 2: image 'dog.jpg' is id 1, which already has a result"),
        ([1, 4], "result 2: image 4 has no reference captions in references.json"),
        ([1], "with one image"),
    ],
)
def test_bad_results_name_the_file_and_the_record_and_leave_output_whole(ids, message):
    run("--per-image", "rows.json")
    earlier = Path("rows.json").read_text()
    write_results(ids)
    with pytest.raises(InputError, match=f"results.json.*{message}"):
        run("--per-image", "rows.json")
    assert Path("rows.json").read_text() == earlier


@pytest.mark.parametrize(
    ("names", "ids"),
    [(["a/x.jpg", "b/x.jpg", "bus.jpg"], ["x.jpg", 3]), (["2.jpg", "70.jpg", "80.jpg"], [2, 80])],
)
def test_ambiguous_results_are_refused(names, ids):
    write_references(names)
    write_results(ids)
    with pytest.raises(InputError, match=r"result 1: .* is ambiguous"):
        run()


def test_per_image_scores_are_written_under_the_references_ids():
    write_results(["dog.jpg", "cats.jpg", "bus.jpg"])
    run("--per-image", "rows.json")
    rows = [{"image_id": image + 1, **row} for image, row in EXPECTED.per_image.items()]
    assert json.loads(Path("rows.json").read_text()) == rows


@pytest.mark.parametrize(
    ("path", "message"),
    [("results.json", "is not a file of"), ("results.json/rows", "can't write"), (".", "folder")],
)
def test_an_unusable_output_is_refused(path, message):
    with pytest.raises(InputError, match=message):
        run("--per-image", path)


def test_one_image_is_scored_with_a_corpus():
    write_results([1])
    report = json.loads(run("--json", "--corpus", "references.json"))
    assert report["CIDEr-D"] == pytest.approx(EXPECTED.per_image[0]["CIDEr-D"])


def test_the_paired_test_joins_differently_spelled_results():
    write_results(["bus.jpg", "cats.jpg", "dog.jpg"], CAPTIONS[::-1], "other.json")
    rouge = json.loads(run("--json", "--against", "other.json"))["comparison"]["ROUGE-L"]
    assert rouge["difference"] == pytest.approx(EXPECTED["ROUGE-L"] - 1)
    assert rouge["interval"][0] < rouge["difference"] < rouge["interval"][1] < 0
    assert rouge["p_value"] == 2 / 1001
    assert f"{rouge['difference']:+.4f}" in run("--against", "other.json")


def test_the_paired_test_needs_the_same_images():
    write_results([1, 2], name="other.json")
    with pytest.raises(InputError, match=r"results.json with other.json.*image 3"):
        run("--against", "other.json")
