"""Opening photos as a viewer would show them."""

import io
import os
import struct
import threading
import warnings
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from capblocks.data.readers.files import reading
from capblocks.data.readers.keys import PHOTO_SUFFIXES
from capblocks.data.readers.limits import MAX_PHOTO_PIXELS
from capblocks.errors import InputError
from capblocks.files import bytes_digest

# What Pillow's decoders raise on damaged data.
_DECODING_ERRORS = OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError, struct.error
_WHITES = 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1
_WHITE_IS_ZERO = 0
_CHANNELS = 1, 3, 4
_COPYING = threading.Lock()


class Photo(Protocol):
    """A photo's file, or its place in a table."""

    def read_bytes(self) -> bytes: ...


def open_photo(path: Any) -> Image.Image:
    """Load a photo as upright 8-bit RGB, with anything transparent laid over white.

    Besides a path it takes a file's bytes, an open file, a PIL image, or an array or tensor of RGB,
    RGBA or grey, with the channels first or last. Floats run from 0 to 1, or to 255.
    """
    name = photo_name(path)
    with reading(name), _opened(path) as file:
        try:
            photo = file if isinstance(file, Image.Image) else _decoded(file)
            ImageOps.exif_transpose(photo, in_place=True)
            return _to_rgb(photo)
        except Image.DecompressionBombError as error:
            raise InputError(
                f"{name}: the photo is past the limit of {MAX_PHOTO_PIXELS:,} pixels; resize it"
            ) from error
        except UnidentifiedImageError as error:
            raise InputError(f"{name}: not a photo in a known format, or corrupt") from error
        except _DECODING_ERRORS as error:
            reason = " ".join(str(error).split())
            raise InputError(f"{name}: the photo can't be decoded ({reason})") from error


def photo_digest(photo: Photo) -> str:
    with reading(photo):
        return bytes_digest(photo.read_bytes())


def photo_name(photo: Any) -> str:
    has_name = isinstance(photo, str | os.PathLike) or hasattr(photo, "read_bytes")
    return str(photo) if has_name else f"a photo given as {type(photo).__name__}"


def _opened(source: Any) -> AbstractContextManager:
    if isinstance(source, dict):  # as the datasets library gives a photo that it hasn't decoded
        source = source.get("bytes") or source.get("path")
    if isinstance(source, str | os.PathLike):
        return Path(source).open("rb")
    if isinstance(source, Image.Image):
        with _COPYING:  # one image may be in a list twice, and reads its file only once
            return nullcontext(source.copy())
    if hasattr(source, "ndim") and not isinstance(source, memoryview):
        return nullcontext(_from_array(source))
    read = getattr(source, "read_bytes", None) or getattr(source, "read", None)
    if not (read or isinstance(source, bytes | bytearray | memoryview)):
        raise InputError(
            f"expected a photo as a path, bytes, a PIL image or an array, got {source!r:.60}"
        )
    return io.BytesIO(read() if read else source)


def _decoded(file: Any) -> Image.Image:
    with warnings.catch_warnings():
        # Pillow warns well below our own limit, which is checked before decoding.
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        photo = Image.open(file, formats=_photo_formats())
    if photo.width * photo.height > MAX_PHOTO_PIXELS:
        raise Image.DecompressionBombError
    photo.load()
    return photo


def _from_array(array: Any) -> Image.Image:
    if hasattr(array, "detach"):
        array = (array.float() if array.is_floating_point() else array).detach().cpu()
    levels = np.asarray(array)
    if levels.ndim == 3 and levels.shape[2] not in _CHANNELS:
        levels = levels.transpose(1, 2, 0)
    if not (
        levels.size and (levels.ndim == 2 or (levels.ndim == 3 and levels.shape[2] in _CHANNELS))
    ):
        raise InputError(f"an array of shape {list(array.shape)} is not a photo")
    levels = levels[..., 0] if levels.shape[2:] == (1,) else levels
    if levels.dtype == np.uint16 and levels.ndim == 2:
        return Image.fromarray(levels)
    if not 0 <= levels.min() <= levels.max() <= 255:
        raise InputError("a photo's values must be from 0 to 1, or to 255, and not normalised")
    scale = 255 if levels.dtype.kind in "fb" and levels.max() <= 1 else 1
    return Image.fromarray(np.rint(levels * float(scale)).astype(np.uint8))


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
    black, bottom, top = 0.0, float(levels.min()), float(levels.max())
    if not np.isfinite([bottom, top]).all():
        raise ValueError("its grey levels aren't finite")
    if bottom < 0 or top > _WHITES[-1]:  # no depth fits, so viewers stretch the levels
        black, white = bottom, top
    elif photo.mode != "F" and not (levels % 257).any():  # 8 bits that were widened to 16
        white = _WHITES[-1]
    else:
        white = next(w for w in (1,) * (photo.mode == "F") + _WHITES if top <= w)
    shares = (levels - black) / ((white - black) or 1)
    # Pillow turns these over only at 8 bits or fewer.
    if getattr(photo, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        shares = 1 - shares
    return Image.fromarray(np.rint(255 * shares).astype(np.uint8))
