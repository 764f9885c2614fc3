"""Opening photos as a viewer would show them."""

import io
import struct
import warnings
from functools import cache
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from capblocks.data.readers.files import reading
from capblocks.data.readers.keys import PHOTO_SUFFIXES
from capblocks.data.readers.limits import MAX_PHOTO_PIXELS
from capblocks.errors import InputError

# What Pillow's decoders raise on damaged data.
_DECODING_ERRORS = OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError, struct.error
_WHITES = 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1
_WHITE_IS_ZERO = 0


class Photo(Protocol):
    """A photo's file, or its place in a table."""

    def read_bytes(self) -> bytes: ...


def open_photo(path: Photo | str) -> Image.Image:
    """Load a photo as upright 8-bit RGB, with anything transparent laid over white."""
    path = Path(path) if isinstance(path, str) else path
    with (
        reading(path),
        path.open("rb") if isinstance(path, Path) else io.BytesIO(path.read_bytes()) as file,
    ):
        try:
            with warnings.catch_warnings():
                # Pillow warns well below our own limit, which is checked before decoding.
                warnings.simplefilter("ignore", Image.DecompressionBombWarning)
                photo = Image.open(file, formats=_photo_formats())
            if photo.width * photo.height > MAX_PHOTO_PIXELS:
                raise Image.DecompressionBombError
            photo.load()
            ImageOps.exif_transpose(photo, in_place=True)
            return _to_rgb(photo)
        except Image.DecompressionBombError as error:
            raise InputError(
                f"{path}: the photo is past the limit of {MAX_PHOTO_PIXELS:,} pixels; resize it"
            ) from error
        except UnidentifiedImageError as error:
            raise InputError(f"{path}: not a photo in a known format, or corrupt") from error
        except _DECODING_ERRORS as error:
            reason = " ".join(str(error).split())
            raise InputError(f"{path}: the photo can't be decoded ({reason})") from error


def shrunk(photo: Image.Image, side: int) -> Image.Image:
    """At most `side` pixels long, and at least one wide, which Pillow's thumbnail may not be."""
    scale = min(1, side / max(photo.size))
    width, height = (max(1, round(length * scale)) for length in photo.size)
    return photo.resize((width, height), reducing_gap=2)


@cache
def _photo_formats() -> list[str]:
    """Only photo formats: Pillow would hand PostScript, which is a program, to Ghostscript."""
    from pillow_heif import register_heif_opener

    register_heif_opener()
    formats = Image.registered_extensions()
    return sorted({formats[suffix] for suffix in PHOTO_SUFFIXES if suffix in formats})


def _to_rgb(photo: Image.Image) -> Image.Image:
    if photo.mode.startswith(("I", "F")):
        photo = _to_eight_bits(photo)
    if photo.has_transparency_data:
        white = Image.new("RGBA", photo.size, "white")
        photo = Image.alpha_composite(white, photo.convert("RGBA"))
    return photo.convert("RGB")


def _to_eight_bits(photo: Image.Image) -> Image.Image:
    """Scale deep greyscale, which Pillow would clip, from the depth that its levels really have."""
    levels = np.asarray(photo, dtype=np.float32)
    black, top = min(0.0, float(levels.min())), float(levels.max())
    if not np.isfinite([levels.min(), top]).all():
        raise ValueError("its grey levels aren't finite")
    if black < 0 or top > _WHITES[-1]:  # no depth fits, so viewers stretch the levels
        black, white = float(levels.min()), top
    elif photo.mode != "F" and not (levels % 257).any():  # 8 bits that were widened to 16
        white = _WHITES[-1]
    else:
        white = next(w for w in (1,) * (photo.mode == "F") + _WHITES if top <= w)
    shares = (levels - black) / ((white - black) or 1)
    # Pillow turns these over only at 8 bits or fewer.
    if getattr(photo, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        shares = 1 - shares
    return Image.fromarray(np.rint(255 * shares).astype(np.uint8))
