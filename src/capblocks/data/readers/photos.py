"""Opening photos as a viewer would show them."""

import struct
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from capblocks.data.readers.files import reading
from capblocks.data.readers.keys import PHOTO_SUFFIXES
from capblocks.data.readers.limits import MAX_PHOTO_PIXELS
from capblocks.errors import InputError

# What Pillow's decoders raise on damaged data.
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error)


def open_photo(path: Path | str) -> Image.Image:
    """Load a photo as upright 8-bit RGB, with anything transparent laid over white."""
    path = Path(path)
    with reading(path), path.open("rb") as file:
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
            raise InputError(f"{path}: the photo can't be decoded ({error})") from error


def _photo_formats() -> list[str]:
    """Only photo formats: Pillow would hand PostScript, which is a program, to Ghostscript."""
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
    """Scale deep greyscale, which Pillow's own conversion clips to white."""
    white = 1 if photo.mode == "F" else 65_535
    levels = np.asarray(photo, dtype=np.float32)
    if not 0 <= levels.min() <= levels.max() <= white:
        raise ValueError(f"its grey levels aren't between 0 and {white}")
    return Image.fromarray(np.rint(levels * (255 / white)).astype(np.uint8))
