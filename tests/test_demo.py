import json

from capblocks.data import PreparedDataset
from capblocks.demo import demo
from capblocks.inference import caption


def test_the_demo_describes_unseen_scenes_and_leaves_its_data_and_model(tmp_path):
    result = demo(tmp_path, progress=False)
    assert result.accuracy >= 0.9
    assert len(result.captions) == len(PreparedDataset(tmp_path / "data")["test"])
    history = json.loads((tmp_path / "run" / "history.json").read_text())
    assert {entry["phase"] for entry in history} == {"xe", "embedding", "scst"}
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.count("<article") == len(result.captions)
    photos = [tmp_path / "scenes" / name for name in result.captions]
    captions = caption(tmp_path / "model", photos, progress=False)
    assert list(captions.values()) == list(result.captions.values())
