import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capblocks.data.readers import read_word_vectors
from capblocks.errors import InputError

TEXT = "1999 0.5 -1\n. . . 2 3\n\u00a0 4 5e-1\n"


def read(path, words=None):
    return {word: vector.tolist() for word, vector in read_word_vectors(path, words).items()}


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (TEXT, "vectors.txt"),
        (TEXT.replace("\n", "\r"), "vectors.txt"),
        ("3 2\n" + TEXT, "vectors.vec"),
        ("\ufeff" + TEXT.replace("\n", " \r\n\r\n").replace(" 2 ", "\t2\t"), "vectors.txt"),
        (gzip.compress(TEXT.encode(), mtime=0), "vectors.txt.gz"),
    ],
)
def test_layouts_agree(content, name, write):
    assert read(write(content, name)) == {"1999": [0.5, -1], ". . .": [2, 3], "\u00a0": [4, 0.5]}


def test_only_the_words_asked_for(write):
    assert read(write(TEXT), {"1999", "absent"}) == {"1999": [0.5, -1]}


numbers = st.lists(st.floats(-9, 9, width=32), min_size=3, max_size=3)


@given(st.dictionaries(st.text('a1é,"#\u00a0\u2028', min_size=1), numbers, min_size=1))
def test_round_trip(write, vectors):
    lines = [" ".join([word, *map(str, vector)]) for word, vector in vectors.items()]
    assert read(write("\n".join(lines))) == vectors


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a 1 2\nb 1", "line 2: only 1 of 2 numbers"),
        ("a 1 2\nb 1.5 2 3", "line 2: more than the 2 numbers"),
        ("a 1 2\nb 1 nan", r"line 2 \('b'\): .* finite numbers"),
        ("a 1 2\nb 1 x", r"line 2 \('b'\): .* finite numbers"),
        ("3 2\na 1 2", "promises 3 words but 1 follow"),
        ("a,1,2", "line 1: expected a word and its numbers"),
    ],
)
def test_bad_vectors(text, message, write):
    with pytest.raises(InputError, match=message):
        read(write(text))


@pytest.mark.parametrize(
    ("name", "width"), [("glove.6B.50d.subset.txt", 50), ("glove.6B.300d.sample.txt.gz", 300)]
)
def test_real_vectors(name, width, real_data):
    vectors = read_word_vectors(real_data / "formats" / name)
    assert {vector.shape for vector in vectors.values()} == {(width,)}
