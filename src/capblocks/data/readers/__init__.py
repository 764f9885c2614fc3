"""Readers for the files that captioning researchers already have.

Bad input raises `InputError` with a message that names the file and the record.
"""

from capblocks.data.readers.captions import CaptionedImage, read_captions, read_results, read_split
from capblocks.data.readers.features import Regions, read_features
from capblocks.data.readers.keys import PHOTO_SUFFIXES, image_key
from capblocks.data.readers.limits import MAX_CAPTION_CHARACTERS, MAX_PHOTO_PIXELS, MAX_REGIONS
from capblocks.data.readers.photos import open_photo
from capblocks.data.readers.triplets import Triplet, read_triplets
from capblocks.data.readers.word_vectors import read_word_vectors

__all__ = [
    "MAX_CAPTION_CHARACTERS",
    "MAX_PHOTO_PIXELS",
    "MAX_REGIONS",
    "PHOTO_SUFFIXES",
    "CaptionedImage",
    "Regions",
    "Triplet",
    "image_key",
    "open_photo",
    "read_captions",
    "read_features",
    "read_results",
    "read_split",
    "read_triplets",
    "read_word_vectors",
]
