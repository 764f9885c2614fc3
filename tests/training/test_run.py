"""Stopping a run, and calling `train` again on its folder."""

import pytest
import torch

from capblocks.errors import InputError
from capblocks.files import read_json
from capblocks.training import Recipe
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
    [*(("commit", epoch) for epoch in range(1, 7)), ("publish", 2), ("publish", 6), ("finish", 1)],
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


def test_a_full_disk_stops_the_run_and_leaves_the_checkpoint(data, stopped, tmp_path):
    resource = pytest.importorskip("resource")
    before, limits = contents(stopped), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before["checkpoint.pt"]) // 2, limits[1]))
    try:
        with pytest.raises(InputError, match=r"can't write to .*File too large.*resumes"):
            train_quickly(data, stopped, xe_epochs=2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(stopped) == before
    assert not list(stopped.rglob("*.draft"))
    expected = train_quickly(data, tmp_path / "calm", xe_epochs=2)
    assert_same_weights(train_quickly(data, stopped, xe_epochs=2), expected)


def test_divergence_leaves_a_finite_checkpoint(data, tmp_path, monkeypatch):
    rates = 1, 1, float("inf")
    monkeypatch.setattr(Recipe, "rate_factor", lambda _, phase, step: rates[min(step, 2)])
    with pytest.raises(InputError, match="diverged"):
        train_quickly(data, tmp_path, xe_batch_size=2, checkpoint_seconds=0)
    learner = torch.load(tmp_path / "checkpoint.pt")["learner"]
    assert learner["steps"] == 2
    assert all(weight.isfinite().all() for weight in learner["weights"].values())


def test_settings_that_leave_the_objective_alone_may_change(data, stopped):
    train_quickly(data, stopped, xe_epochs=2, accumulate=2, checkpoint_seconds=1)
    assert [entry["epoch"] for entry in read_json(stopped / "history.json")] == [1, 2]


def test_tensorboard_gets_the_history_s_figures(data, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    train_quickly(data, tmp_path, xe_epochs=2, tensorboard=True)
    logs = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    history = read_json(tmp_path / "history.json")
    for tag, part, name in ("xe/loss", "train", "loss"), ("xe/val/CIDEr-D", "val", "CIDEr-D"):
        expected = [entry[part][name] for entry in history]
        assert [event.value for event in logs.Scalars(tag)] == pytest.approx(expected)
