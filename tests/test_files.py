import pytest

from capblocks.errors import InputError
from capblocks.files import claimed, read_json, read_versioned, versioned, write_json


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
        (versioned("model", 1, {}), "does not describe a capblocks run"),
        (versioned("run", 2, {}), "version 2 .* upgrade"),
    ],
)
def test_another_kind_or_version_is_refused(tmp_path, content, message):
    write_json(tmp_path / "a.json", content)
    with pytest.raises(InputError, match=message):
        read_versioned(tmp_path / "a.json", "run", 1)


def test_a_folder_has_one_writer_at_a_time(tmp_path):
    with claimed(tmp_path), pytest.raises(InputError, match="another process"), claimed(tmp_path):
        pass


def test_only_a_marker_lets_a_folder_with_files_be_claimed(tmp_path):
    (tmp_path / "notes.txt").touch()
    for path in tmp_path, tmp_path / "notes.txt":
        with pytest.raises(InputError, match="already holds other files"), claimed(path, "ours"):
            pass
    with claimed(tmp_path, "notes.txt"):
        assert (tmp_path / "notes.txt").exists()
