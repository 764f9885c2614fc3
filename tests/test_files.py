from contextlib import nullcontext
from pathlib import Path

import pytest

from capblocks.errors import InputError
from capblocks.files import read_json, read_versioned, versioned, write_json


def test_a_failed_write_leaves_the_earlier_file_and_no_draft(tmp_path):
    path = tmp_path / "a.json"
    write_json(path, [1])
    with pytest.raises(TypeError):
        write_json(path, [object()])
    assert (read_json(path), list(tmp_path.iterdir())) == ([1], [path])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], "does not describe a capblocks run"),
        (versioned("model", {}), "does not describe a capblocks run"),
        (versioned("run", {"format_version": 99}), "version 99 .* upgrade"),
    ],
)
def test_another_kind_or_version_is_refused(tmp_path, content, message):
    write_json(tmp_path / "a.json", content)
    with pytest.raises(InputError, match=message):
        read_versioned(tmp_path / "a.json", "run")


@pytest.mark.parametrize(("refusals", "expected"), [(3, [2]), (99, [1])])
def test_a_reader_that_holds_the_file_is_waited_for(tmp_path, monkeypatch, refusals, expected):
    write_json(path := tmp_path / "a.json", [1])
    replace, waits = Path.replace, []

    def as_on_windows(draft, target):
        if len(waits) < refusals:
            raise PermissionError(13, "Access is denied")
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr("time.sleep", waits.append)
    with pytest.raises(PermissionError) if expected == [1] else nullcontext():
        write_json(path, [2])
    assert (read_json(path), list(tmp_path.iterdir())) == (expected, [path])
