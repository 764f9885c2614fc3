import numpy as np
import pytest
from PIL import ExifTags, Image

from capblocks.data.readers import open_photo
from capblocks.errors import InputError


@pytest.mark.parametrize(
    ("mode", "stored", "suffix", "shown"),
    [
        ("L", 100, "png", (100, 100, 100)),
        ("1", 1, "png", (255, 255, 255)),
        ("P", (10, 20, 30), "gif", (10, 20, 30)),
        ("CMYK", (0, 255, 255, 0), "jpg", (255, 0, 0)),
        ("RGBA", (0, 0, 0, 0), "png", (255, 255, 255)),
        ("RGBA", (255, 0, 0, 128), "png", (255, 127, 127)),
        ("LA", (0, 0), "png", (255, 255, 255)),
        ("I;16", 25_700, "png", (100, 100, 100)),
        ("I", 25_700, "tif", (100, 100, 100)),
        ("F", 0.2, "tif", (51, 51, 51)),
    ],
)
def test_modes(mode, stored, suffix, shown, tmp_path):
    Image.new(mode, (3, 2), stored).save(tmp_path / f"a.{suffix}")
    photo = open_photo(tmp_path / f"a.{suffix}")
    assert (photo.mode, photo.size, photo.getpixel((0, 0))) == ("RGB", (3, 2), shown)


def test_transparent_palette_entry(tmp_path):
    Image.new("P", (1, 1), (10, 20, 30)).save(tmp_path / "a.png", transparency=0)
    assert open_photo(tmp_path / "a.png").getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_exif_rotation(suffix, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.uint8([[1, 2, 3], [4, 5, 6]])).save(tmp_path / f"a.{suffix}", exif=exif)
    upright = np.asarray(open_photo(tmp_path / f"a.{suffix}"))
    assert upright[..., 0].tolist() == [[4, 1], [5, 2], [6, 3]]


@pytest.mark.parametrize("name", ["cut.jpg", "cut.png", "cut.webp"])
def test_truncated(name, tmp_path):
    path = tmp_path / name
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InputError, match=name):
        open_photo(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [13_000, 50_000])
def test_too_large_is_refused_from_the_header(side, write):
    with pytest.raises(InputError, match="limit of 160,000,000 pixels"):
        open_photo(write(f"P6 {side} {side} 255 ", "huge.ppm"))


def test_postscript_is_not_a_photo(tmp_path):
    Image.new("RGB", (1, 1)).save(tmp_path / "a.jpg", format="EPS")
    with pytest.raises(InputError, match="not a photo"):
        open_photo(tmp_path / "a.jpg")


def test_real_photos(real_data):
    assert [open_photo(path).mode for path in (real_data / "coco/photos").iterdir()] == ["RGB"] * 24
