"""Lists of the images in a split."""

import re
from pathlib import Path

from capblocks.data.readers.captions.rows import IMAGE_COLUMNS, column_name
from capblocks.data.readers.files import read_text
from capblocks.data.readers.keys import image_key
from capblocks.errors import InputError

_HEADERS = {*IMAGE_COLUMNS, "id", "imageid"}
# JSON, a tab, or another field after an id or a suffix: a name alone may hold commas and spaces.
_NOT_ONE_NAME = re.compile(r'^[\[{]|[\t\0]|(?:^\d+|\.[A-Za-z]{3,4})"?[,;|#]')


def read_split(path: Path | str) -> list[str]:
    """Read image names or ids, one a line. An image that is listed again counts once."""
    names: dict[str, str] = {}
    for number, line in enumerate(read_text(Path(path)).split("\n"), start=1):
        name = line.strip().rstrip(",;").strip('"')
        if not name or name.startswith("# ") or (not names and column_name(name) in _HEADERS):
            continue
        if _NOT_ONE_NAME.search(name):
            raise InputError(
                f"{path}, line {number}: expected one image name or id, found {name[:60]!r}"
            )
        names.setdefault(image_key(name), name)
    if not names:
        raise InputError(f"{path}: the file lists no images")
    return list(names.values())
