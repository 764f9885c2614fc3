import pytest

from tests.data.samples import draw_scenes, prepare_scenes


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    return prepare_scenes(draw_scenes(folder / "scenes"), folder / "data")
