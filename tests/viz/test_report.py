import base64
import io
import re

import pytest
from PIL import Image

from capblocks.errors import InputError
from capblocks.metrics import score
from capblocks.viz import write_report
from tests.data.samples import interrupt
from tests.viz.samples import explanation


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new" / "report.html"


def photos_in(path):
    found = re.findall(r'src="data:image/\w+;base64,(.*?)"', path.read_text("utf-8"))
    return [Image.open(io.BytesIO(base64.b64decode(content))) for content in found]


def test_the_images_that_have_references_are_scored(path):
    references = {"a": ["First last!"], "b": [], "c": ["a dog", "the last"]}
    report = write_report((explanation(id=k, references=v) for k, v in references.items()), path)
    assert report.captions == dict.fromkeys("abc", "first last")
    assert dict(report.scores) == dict(score(references, dict.fromkeys("ac", "first last")))
    header, a, b, c = path.read_text("utf-8").split("<article")
    assert f"CIDEr-D</dt><dd>{report.scores['CIDEr-D']:.3f}" in header
    assert "ROUGE-L</dt><dd>1.000" in a
    assert "<dd>" not in b
    assert "<li>the last</li>" in c


def test_one_image_gets_every_score_but_cider(path):
    assert write_report([explanation(references=["first last"])], path).scores is None
    assert re.findall("<dt>(.*?)</dt>", path.read_text("utf-8")) == ["BLEU-4", "ROUGE-L"]


def test_photos_shrink_and_shrink_more_on_a_long_page(path, monkeypatch):
    photo = Image.new("RGB", (1200, 600))
    photo.info["comment"] = b"private"
    write_report([explanation(photo=photo)], path)
    assert [(p.size, p.info.get("comment")) for p in photos_in(path)] == [((512, 256), None)]
    monkeypatch.setattr("capblocks.viz.report._SIDES", {1: 512})
    write_report([explanation(photo=photo)] * 2, path)
    assert [p.size for p in photos_in(path)] == [(224, 112)] * 2


def test_a_tiny_photo_is_kept_exactly(path):
    photo = Image.effect_noise((40, 30), 50).convert("RGB")
    write_report([explanation(photo=photo)], path)
    assert photos_in(path)[0].tobytes() == photo.tobytes()


def test_a_damaged_photo_or_name_does_not_cost_the_report(path, tmp_path):
    (tmp_path / "bad.jpg").write_text("not a photo")
    with pytest.warns(UserWarning, match=r"bad.jpg: not a photo.*goes without it"):
        write_report([explanation(photo=tmp_path / "bad.jpg", id="caf\udce9.jpg")], path)
    assert re.search('alt="No photo".*<h2>caf[?].jpg</h2>', path.read_text("utf-8"))


def test_a_model_without_weights_gets_plain_captions(path):
    write_report([explanation(attention={}, words=["a", "<b>"])], path)
    assert '<p class="caption" dir="auto">a &lt;b&gt;</p>' in path.read_text("utf-8")
    assert "Point at a word" not in path.read_text("utf-8")


def test_an_interrupted_report_leaves_the_earlier_one(path, monkeypatch):
    write_report([explanation()], path)
    earlier = path.read_bytes()
    interrupt(monkeypatch, Image.Image, "save", at_call=2)
    with pytest.raises(KeyboardInterrupt):
        write_report([explanation()] * 2, path)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], earlier)


def test_a_bad_path_is_refused_before_any_work_and_so_is_a_repeated_id(tmp_path):
    (tmp_path / "folder.html").mkdir()
    for name, cause in ("photo.jpg", r"ends in \.html"), ("folder.html", "is a folder"):
        with pytest.raises(InputError, match=cause):
            write_report(iter(pytest.fail, None), tmp_path / name)
    with pytest.raises(InputError, match="two images have the id 7"):
        write_report([explanation(id=7)] * 2, tmp_path / "report.html")
