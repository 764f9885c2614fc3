import shutil
import sys

import pytest

from capblocks.errors import MissingExtraError
from capblocks.metrics import JavaError, score, spice
from capblocks.text import tokenize

pytest.importorskip("pycocoevalcap")

REFERENCES = {
    "exact": ["A dog runs on the grass."],
    "empty": ["Two cats sleep on a bed."],
    "line break": ["A red\nbus\r\non the street.", "A bus"],
    "separator": ["A man ||| riding a horse", "see <a href='|||'> a rider"],
    "accent": ["A café beside the sea"],
    "no match": ["A pizza"],
    "no words": ["..."],
}
RESULTS = {
    "exact": "a dog runs on the grass",
    "empty": "",
    "line break": "a bus\nSCORE ||| on a\u2028road",
    "separator": "a person <b c='|||'> rides horses",
    "accent": "the café near an ocean",
    "no match": "zebras",
    "no words": "a dog",
}


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Make a Python script the only `java` on the PATH."""
    if sys.platform == "win32":
        pytest.skip("the stand-in is a script with a shebang")

    def install(source):
        java = tmp_path / "java"
        java.write_text(f"#!{sys.executable}\nimport json, sys, time\n{source}\n")
        java.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))

    return install


@pytest.fixture
def spice_models(tmp_path, monkeypatch):
    models = tmp_path / "models.jar"
    models.touch()
    monkeypatch.setattr(spice, "_MODELS", models)
    return models


@pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
def test_meteor_is_official_for_awkward_captions_under_a_german_locale(monkeypatch):
    from pycocoevalcap.meteor.meteor import Meteor

    def plain(caption):
        return " ".join(tokenize(caption)).replace("|||", "")

    assert "|||" in "".join(tokenize(RESULTS["separator"]))
    overall, per_image = Meteor().compute_score(
        {image: list(map(plain, captions)) for image, captions in REFERENCES.items()},
        {image: [plain(caption)] for image, caption in RESULTS.items()},
    )
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=de -Dfile.encoding=US-ASCII")
    scores = score(REFERENCES, RESULTS, meteor=True)
    assert scores["METEOR"] == pytest.approx(overall, abs=1e-12)
    ours = [scores.per_image[image]["METEOR"] for image in RESULTS]
    assert ours == pytest.approx(per_image, abs=1e-12)
    low, high = scores.intervals()["METEOR"]
    assert low < overall < high


def test_spice_scores_reach_their_images_in_whatever_order_they_come(stand_in, spice_models):
    stand_in("""
request, answer = sys.argv[sys.argv.index("-jar") + 2], sys.argv[sys.argv.index("-out") + 1]
records = [
    {"image_id": image["image_id"], "scores": {"All": {"f": float(image["test"] in image["refs"])}}}
    for image in reversed(json.load(open(request)))
]
with open(answer, "w") as file:
    json.dump(records, file)
""")
    scores = score(REFERENCES, RESULTS, spice=True)
    assert [image for image, row in scores.per_image.items() if row["SPICE"]] == ["exact"]
    assert scores["SPICE"] == pytest.approx(1 / len(RESULTS))


def test_spice_says_how_to_get_its_models(spice_models):
    spice_models.unlink()
    with pytest.raises(JavaError, match="get_stanford_models"):
        score(REFERENCES, RESULTS, spice=True)


@pytest.mark.usefixtures("spice_models")
@pytest.mark.parametrize("metric", ["meteor", "spice"])
class TestFailures:
    def test_java_error_is_shown(self, stand_in, metric):
        stand_in("sys.exit('java.lang.OutOfMemoryError')")
        with pytest.raises(JavaError, match=r"exit status 1:\njava.lang.OutOfMemoryError"):
            score(REFERENCES, RESULTS, **{metric: True})

    def test_a_hang_is_stopped(self, stand_in, metric):
        stand_in("time.sleep(600)")
        with pytest.raises(JavaError, match=r"timeout of 0.1 s"):
            score(REFERENCES, RESULTS, java_timeout=0.1, **{metric: True})

    def test_an_incomplete_answer_is_refused(self, stand_in, metric):
        stand_in("print('0.0 ' * 23)")
        with pytest.raises(JavaError, match="didn't score every image"):
            score(REFERENCES, RESULTS, **{metric: True})

    def test_missing_java_is_explained(self, monkeypatch, tmp_path, metric):
        monkeypatch.setenv("PATH", str(tmp_path))
        with pytest.raises(JavaError, match="no `java` on the PATH"):
            score(REFERENCES, RESULTS, **{metric: True})

    def test_a_missing_extra_is_named(self, monkeypatch, metric):
        monkeypatch.setitem(sys.modules, f"pycocoevalcap.{metric}.{metric}", None)
        with pytest.raises(MissingExtraError, match=r"\[java\]"):
            score(REFERENCES, RESULTS, **{metric: True})
