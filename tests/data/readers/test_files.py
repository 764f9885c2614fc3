"""What every reader does with a file that is no good to any of them."""

import gzip
import pickle
import subprocess
import sys
import zipfile

import pytest

from capblocks.data import readers
from capblocks.errors import InputError

TEXT_READERS = ["read_captions", "read_split", "read_results", "read_triplets", "read_word_vectors"]
ALL_READERS = [*TEXT_READERS, "read_features", "open_photo"]


def refusal(reader, path):
    with pytest.raises(InputError) as caught:
        list(getattr(readers, reader)(path))
    assert str(path) in str(caught.value)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("reader", ALL_READERS)
def test_missing_file_and_folder(reader, tmp_path):
    assert "no such file" in refusal(reader, tmp_path / "absent.npz")
    assert "folder" in refusal(reader, tmp_path)


@pytest.mark.parametrize("reader", ALL_READERS)
@pytest.mark.parametrize("content", [b"", b"\n \n", bytes(range(256)), "a 1\n".encode("utf-16")])
def test_empty_or_binary_file(reader, content, write):
    refusal(reader, write(content))


@pytest.mark.parametrize("reader", [*TEXT_READERS, "read_features"])
def test_pickles_are_named(reader, write, tmp_path):
    assert "holds a pickle" in refusal(reader, write(pickle.dumps({"a": 1})))
    with zipfile.ZipFile(tmp_path / "saved.pt", "w") as archive:
        archive.writestr("saved/data.pkl", pickle.dumps({"a": 1}))
    assert "holds a pickle" in refusal(reader, tmp_path / "saved.pt")


@pytest.mark.parametrize("reader", [*TEXT_READERS, "read_features"])
def test_truncated_gzip(reader, write):
    assert "truncated" in refusal(reader, write(gzip.compress(b"{}")[:10], "cut.gz"))


def test_other_encodings_are_named(write):
    path = write("image,caption\na.jpg,a café\n".encode("cp1252"))
    assert "save the file as UTF-8" in refusal("read_captions", path)


def test_the_optional_stores_load_only_when_they_are_needed():
    code = "import sys, capblocks.data.readers; print({'h5py', 'lmdb'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
