import shlex
import shutil
import sys

import pytest

from capblocks.cli import main
from tests.data.samples import (
    draw_scenes,
    photo_names,
    prepare_scenes,
    train_quickly,
    write_features,
)


@pytest.fixture(scope="session")
def finished_work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("work")
    scenes = draw_scenes(folder / "scenes")
    write_features(folder / "features", photo_names(scenes))
    train_quickly(prepare_scenes(scenes, folder / "earlier/data"), folder / "earlier/run")
    return folder


@pytest.fixture
def capblocks(finished_work, tmp_path, monkeypatch, capfd):
    """Runs a command in a copy of the finished work, and returns its exit status and output."""
    monkeypatch.chdir(shutil.copytree(finished_work, tmp_path / "work"))

    def run(command):
        monkeypatch.setattr(sys, "argv", ["capblocks", *shlex.split(command)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capfd.readouterr()

    return run
