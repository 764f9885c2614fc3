import json

import pytest


@pytest.fixture(scope="session")
def write(tmp_path_factory):
    """Save bytes, text or JSON in a fresh folder. Session-scoped, so properties can use it."""

    def write(content, name="input.txt", beside=None):
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        path = (beside.parent if beside else tmp_path_factory.mktemp("readers")) / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
