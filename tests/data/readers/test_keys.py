import pytest
from hypothesis import given
from hypothesis import strategies as st

from capblocks.data.readers import image_key


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("dir/a.jpg", "a"),
        ("C:\\photos\\a.JPG", "a"),
        ("a.jpg.npy", "a"),
        ("x.jpg.1", "x.jpg.1"),
        ("v1.2", "v1.2"),
        ("000.png", "0"),
        ("0042_b.jpg", "0042_b"),
        (".jpg", ".jpg"),
    ],
)
def test_key(name, key):
    assert image_key(name) == key


@given(st.integers(0, 10**12))
def test_spellings_of_an_id_agree(number):
    names = (number, f"{number}", f"{number:012}.jpg", f"val/COCO_val2014_{number:012}.npz")
    assert {image_key(name) for name in names} == {str(number)}
