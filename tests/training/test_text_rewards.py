import pytest
import torch

from capblocks import MultiModalReward, VisualSemanticEmbedding
from capblocks.errors import InputError
from capblocks.files import read_json
from capblocks.metrics import CiderD, ImageTextScore
from tests.data.samples import train_quickly


def scst_log(run):
    return next(e["train"] for e in read_json(run / "history.json") if e["phase"] == "scst")


def test_text_scorers_get_each_images_own_references_and_photo(data, tmp_path):
    seen = {"references": [], "photos": []}

    def scorer(kind):
        def scores(candidates, targets):
            seen[kind] += targets
            return list(map(len, candidates))

        scores.compares_with = kind
        return scores

    reward = MultiModalReward(language := scorer("references"), scorer("photos"))
    train_quickly(
        data, tmp_path, reward=reward, photos=data.folder.parent / "scenes", scst_epochs=1
    )
    expected = {r["file_name"]: r["captions"] for r in data.records if r["split"] == "train"}
    assert {photo.name: texts for texts, photo in zip(*seen.values(), strict=True)} == expected
    assert reward.language is language


def test_the_named_reward_is_cider_and_the_judge_standardised(data, judge_folder, tmp_path):
    given = {"photos": data.folder.parent / "scenes", "scst_epochs": 1}
    train_quickly(data, tmp_path / "named", reward="image-text", judge=judge_folder, **given)
    cider = CiderD([example.captions for example in data["train"]], count_endings=True)
    reward = MultiModalReward(cider, ImageTextScore(judge_folder), standardize=True)
    train_quickly(data, tmp_path / "own", reward=reward, **given)
    named, own = (scst_log(tmp_path / run) for run in ("named", "own"))
    assert named["reward"] == pytest.approx(0, abs=1e-4)
    assert named["language"] > 0
    for term in "language", "vision":
        assert own[term] == pytest.approx(named[term], rel=0.1)
    other = MultiModalReward(cider, ImageTextScore(judge_folder, prefix="x"), standardize=True)
    with pytest.raises(InputError, match="holds a run with"):
        train_quickly(data, tmp_path / "own", reward=other, **given)


def test_missing_or_needless_photos_are_found_before_training(data, judge_folder, tmp_path):
    judged = {"reward": "image-text", "judge": judge_folder}
    for options, message in [
        (judged, "say where they are"),
        (judged | {"photos": judge_folder}, "has no photo for"),
        (judged | {"photos": ["one.png"]}, "and 1 photos"),
        ({"photos": judge_folder}, "photos serve only"),
        ({"judge": judge_folder}, "a judge serves only"),
    ]:
        with pytest.raises(InputError, match=message):
            train_quickly(data, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_runs_embedding_network_opens(data, tmp_path, monkeypatch):
    monkeypatch.setattr("capblocks.training.phases.check_above_chance", lambda *_: None)
    train_quickly(data, tmp_path, reward="multi-modal", standardize=True, scst_epochs=1)
    assert scst_log(tmp_path)["reward"] == pytest.approx(0, abs=1e-4)
    network = VisualSemanticEmbedding.from_pretrained(tmp_path / "embedding")
    vector = network.embed_images(torch.tensor(data["train"][0].features).float()[None])
    assert vector.norm().item() == pytest.approx(1)
    assert network.feature_moments is not None
