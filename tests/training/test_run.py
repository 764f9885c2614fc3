"""Stopping a run, and calling `train` again on its folder."""

import pytest

from capblocks.errors import InputError
from capblocks.training.run import Run
from tests.data.samples import (
    assert_same_weights,
    contents,
    draw_scenes,
    interrupt,
    prepare_scenes,
    train_quickly,
)

SIX_EPOCHS = {"xe_epochs": 2, "embedding_epochs": 2, "scst_epochs": 2, "reward": "multi-modal"}


@pytest.fixture(scope="module")
def unvalidated(data):
    """Without validation every epoch is kept, so that a difference in any of them shows."""
    return {"train": data["train"]}


@pytest.fixture(scope="module")
def undisturbed(unvalidated, tmp_path_factory):
    return train_quickly(unvalidated, tmp_path_factory.mktemp("run"), **SIX_EPOCHS)


@pytest.fixture
def stopped(data, tmp_path, monkeypatch):
    interrupt(monkeypatch, Run, "commit", 2)
    with pytest.raises(KeyboardInterrupt):
        train_quickly(data, tmp_path / "run", xe_epochs=2)
    return tmp_path / "run"


@pytest.mark.parametrize(
    ("method", "call"),
    [*(("commit", epoch) for epoch in range(1, 7)), ("keep", 2), ("keep", 6), ("finish", 1)],
)
def test_a_run_resumes_to_identical_weights(
    unvalidated, undisturbed, tmp_path, monkeypatch, method, call
):
    interrupt(monkeypatch, Run, method, call)
    with pytest.raises(KeyboardInterrupt):
        train_quickly(unvalidated, tmp_path, **SIX_EPOCHS)
    assert_same_weights(train_quickly(unvalidated, tmp_path, **SIX_EPOCHS), undisturbed)
    assert not (tmp_path / "checkpoint.pt").exists()


def test_a_changed_setting_or_dataset_is_refused(data, stopped, tmp_path):
    before = contents(stopped)
    other = prepare_scenes(draw_scenes(tmp_path / "scenes", seed=1), tmp_path / "data")
    for dataset, options, message in [
        (data, {"seed": 1}, "seed = 0, not 1"),
        (data, {"model_options": {"dim": 32}}, "model.dim = 64, not 32"),
        (other, {}, "with data = "),
        ({"train": data["train"], "val": data["test"]}, {}, "with validation data = "),
    ]:
        with pytest.raises(InputError, match=message):
            train_quickly(dataset, stopped, xe_epochs=2, **options)
    assert contents(stopped) == before


@pytest.mark.parametrize("kept_bytes", [0, 100, 10_000])
def test_a_truncated_checkpoint_is_named(data, stopped, kept_bytes):
    path = stopped / "checkpoint.pt"
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(InputError, match=r"checkpoint\.pt is damaged"):
        train_quickly(data, stopped, xe_epochs=2)


def test_a_finished_run_is_never_overwritten(data, tmp_path):
    model, before = train_quickly(data, tmp_path), contents(tmp_path)
    assert_same_weights(train_quickly(data, tmp_path), model)
    with pytest.raises(InputError, match="choose a new folder"):
        train_quickly(data, tmp_path, xe_epochs=2)
    assert contents(tmp_path) == before


def test_a_run_without_a_finished_epoch_may_start_again_with_other_settings(
    data, tmp_path, monkeypatch
):
    interrupt(monkeypatch, Run, "commit")
    with pytest.raises(KeyboardInterrupt):
        train_quickly(data, tmp_path / "run", seed=1)
    assert_same_weights(train_quickly(data, tmp_path / "run"), train_quickly(data, tmp_path / "b"))
