"""Lists of images: those of a split, and those that were captioned."""

import re
from pathlib import Path

from capblocks.data.readers.captions.fields import names_images
from capblocks.data.readers.captions.records import checked_caption
from capblocks.data.readers.files import read_text
from capblocks.data.readers.json_files import field, numbered, read_json
from capblocks.data.readers.keys import checked_id, first_time, spelling
from capblocks.errors import InputError

# JSON, a tab, or another field after an id or a suffix: a name alone may hold commas and spaces.
_NOT_ONE_NAME = re.compile(r'^[\[{]|[\t\0]|(?:^\d+|\.[A-Za-z]{3,4})"?[,;|#]')


def read_split(path: Path | str) -> list[str]:
    """Read image names or ids, one a line. An image that is listed again counts once."""
    names: dict[str, None] = {}
    for number, line in enumerate(read_text(Path(path)).split("\n"), start=1):
        name = line.strip().rstrip(",;").strip('"')
        if not name or name.startswith("# ") or (not names and names_images(name)):
            continue
        if _NOT_ONE_NAME.search(name):
            raise InputError(
                f"{path}, line {number}: expected one image name or id, found {name[:60]!r}"
            )
        names[name] = None
    if not names:
        raise InputError(f"{path}: the file lists no images")
    return list(names)


def read_results(path: Path | str) -> dict[int | str, str]:
    """Read a COCO results file: each `image_id`, as written, with its generated caption."""
    records = read_json(Path(path))
    if not isinstance(records, list) or not records:
        found = f"the keys {list(records)}" if isinstance(records, dict) else repr(records)
        raise InputError(
            f'{path}: expected COCO results, a list of {{"image_id": ..., "caption": ...}}, '
            f"found {found:.120}"
        )
    results: dict[int | str, str] = {}
    seen: dict[str, int | str] = {}
    for where, record in numbered(records, f"{path}, result"):
        image_id = checked_id(field(record, "image_id", where), where)
        first_time(seen, spelling(image_id), image_id, where)
        results[image_id] = checked_caption(
            field(record, "caption", where), f"{where} (image {image_id!r})", allow_empty=True
        )
    return results
