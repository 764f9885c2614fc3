"""Where `capblocks train` takes its settings from."""

import sys

import pytest

from capblocks.cli import main

CONFIG = """
preset = "tiny"
seed = 1
xe_rate = 0.5
xe_epochs = 7

[model]
name = "context-aware"
dim = 32
relations = false
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command with a TOML file. Returns its exit status, and what it asked `train` for."""

    def run(config, *flags):
        asked = {}
        (tmp_path / "run.toml").write_bytes(config)
        monkeypatch.setattr("capblocks.training.train", lambda *_, **options: asked.update(options))
        command = ["train", "data", "--out", "run", "--config", str(tmp_path / "run.toml"), *flags]
        monkeypatch.setattr(sys, "argv", ["capblocks", *command])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, asked

    return run


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_flags_override_the_file(run, encoding, newline):
    config = CONFIG.replace("\n", newline).encode(encoding)
    status, asked = run(config, "--seed", "2", "--set", "xe_rate=0.25", "--set", "model.dim=16")
    assert status == 0
    assert asked == {
        "model": "context-aware",
        "model_options": {"dim": 16, "relations": False},
        "preset": "tiny",
        "seed": 2,
        "xe_rate": 0.25,
        "xe_epochs": 7,
        "progress": True,
    }


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (b"xe_epoch = 3", "did you mean xe_epochs?"),
        (b"[training]\nseed = 3", "no setting 'training'"),
        (b"progress = false", "no setting 'progress'"),
        (b"seed: 3", "run.toml is not TOML"),
        ("seed = 3".encode("utf-16"), "run.toml is not TOML"),
    ],
)
def test_a_bad_file_is_refused(run, config, message):
    status, asked = run(config)
    assert message in status
    assert not asked
