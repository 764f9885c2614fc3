from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.tuned.tape import replaying_device  # noqa: F401

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real captions and photos, which isn't ours to redistribute."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def judge_folder(tmp_path_factory):
    """A small random CLIP."""
    from tests.metrics.judges import save_judge

    save_judge(folder := tmp_path_factory.mktemp("judge"))
    return folder
