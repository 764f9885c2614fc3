"""Readers for the files that captioning researchers already have.

Bad input raises `InputError` with a message that names the file and the record.
"""

from capblocks.data.readers.captions import CaptionedImage, read_captions, read_results, read_split
from capblocks.data.readers.keys import PHOTO_SUFFIXES, image_key
from capblocks.data.readers.photos import open_photo

__all__ = [
    "PHOTO_SUFFIXES",
    "CaptionedImage",
    "image_key",
    "open_photo",
    "read_captions",
    "read_results",
    "read_split",
]
