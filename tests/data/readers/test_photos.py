import numpy as np
import pillow_heif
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


RAMP = np.linspace(0, 1, 256).reshape(16, 16)


@pytest.mark.parametrize(
    ("levels", "suffix"),
    [
        *((np.rint(RAMP * (2**bits - 1)).astype(np.uint16), "png") for bits in (8, 10, 12, 14, 16)),
        *((np.rint(RAMP * (2**bits - 1)).astype(np.int32), "tif") for bits in (8, 12, 16, 30)),
        (np.rint(RAMP * 4000 - 1000).astype(np.int32), "tif"),
        (np.float32(RAMP * 255), "tif"),
    ],
)
def test_deep_greyscale_runs_from_black_to_white(levels, suffix, tmp_path):
    Image.fromarray(levels).save(tmp_path / f"a.{suffix}")
    shown = np.asarray(open_photo(tmp_path / f"a.{suffix}"))[..., 0]
    np.testing.assert_array_equal(shown, np.rint(255 * RAMP))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_white_is_zero(dtype, tmp_path):
    Image.fromarray(dtype([[0, np.iinfo(dtype).max]])).save(path := tmp_path / "a.tif")
    black_is_zero = b"\x06\x01\x03\x00\x01\x00\x00\x00\x01"  # tag 262, one short, of value 1
    path.write_bytes(path.read_bytes().replace(black_is_zero, black_is_zero[:-1] + b"\x00"))
    assert np.asarray(open_photo(path))[0, :, 0].tolist() == [255, 0]


def test_a_phones_photo_is_turned_upright_once(tmp_path):
    photo, exif = Image.new("RGB", (64, 32), "blue"), Image.Exif()
    photo.paste("red", (0, 0, 32, 32))
    exif[ExifTags.Base.Orientation] = 6
    pillow_heif.register_heif_opener()
    photo.save(tmp_path / "a.heic", exif=exif.tobytes())
    upright = np.asarray(open_photo(tmp_path / "a.heic"))
    assert (upright.shape, upright[8, 16].argmax(), upright[56, 16].argmax()) == ((64, 32, 3), 0, 2)
