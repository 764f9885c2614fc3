"""COCO's annotations and results, and Karpathy's split files."""

from pathlib import Path

from capblocks.data.readers.captions.records import (
    CaptionedImage,
    checked_caption,
    checked_split,
    relative_path,
)
from capblocks.data.readers.json_files import field, numbered, read_json
from capblocks.data.readers.keys import SeenImages, checked_id, image_key, normalised_id
from capblocks.errors import InputError


def read_results(path: Path | str) -> dict[int | str, str]:
    """Read a COCO results file: each `image_id`, as written, with its generated caption."""
    records = read_json(Path(path))
    if not isinstance(records, list) or not records:
        raise InputError(
            f'{path}: expected COCO results, a list of {{"image_id": ..., "caption": ...}}, '
            f"found {_describe(records)}"
        )
    results, seen = {}, SeenImages()
    for where, record in numbered(records, f"{path}, result"):
        image_id = checked_id(field(record, "image_id", where), where)
        seen.add(image_id, where)
        results[image_id] = checked_caption(
            field(record, "caption", where), f"{where} (image {image_id!r})", allow_empty=True
        )
    return results


def coco_images(document: dict, path: Path) -> list[CaptionedImage]:
    """Join `annotations` to `images`. Either may be absent, as `annotations` is from test sets."""
    listed: dict[str, tuple[int | str, str | None, list[str]]] = {}
    seen = SeenImages()
    for where, image in numbered(_section(document, "images", path), f"{path}, image"):
        image_id = normalised_id(field(image, "id", where), where)
        listed[seen.add(image_id, where)] = (image_id, _file_name(image, "file_name", where), [])

    for where, record in numbered(_section(document, "annotations", path), f"{path}, annotation"):
        image_id = normalised_id(field(record, "image_id", where), where)
        key = image_key(image_id)
        if key not in listed:
            if "images" in document:
                raise InputError(f"{where}: image {image_id!r} isn't among the file's 'images'")
            listed[key] = (image_id, None, [])
        _, _, captions = listed[key]
        captions.append(checked_caption(field(record, "caption", where), where))

    return [
        CaptionedImage(image_id, file_name, tuple(captions), None)
        for image_id, file_name, captions in listed.values()
    ]


def is_karpathy(document: dict) -> bool:
    match document:
        case {"images": [{"sentences": _} | {"imgid": _}, *_]}:
            return "annotations" not in document
    return False


def karpathy_images(document: dict, path: Path) -> list[CaptionedImage]:
    images, seen = [], SeenImages()
    for where, image in numbered(document["images"], f"{path}, image"):
        sentences = numbered(field(image, "sentences", where, list), f"{where}, sentence")
        captions = tuple(checked_caption(field(one, "raw", at), at) for at, one in sentences)
        file_name = _file_name(image, "filename", where)
        image_id = normalised_id(image.get("cocoid", image.get("imgid", file_name)), where)
        seen.add(image_id, where)
        split = checked_split(image.get("split"), where)
        images.append(CaptionedImage(image_id, file_name, captions, split))
    return images


def without_tokens(record: dict) -> dict:
    """Drop Karpathy's tokens during parsing: they are unused, and most of the file's memory."""
    record.pop("tokens", None)
    return record


def _section(document: dict, name: str, path: Path) -> list:
    return field(document, name, str(path), list) if name in document else []


def _file_name(image: dict, name: str, where: str) -> str | None:
    if not image.get(name):
        return None
    parts = [field(image, part, where, str) for part in ("filepath", name) if image.get(part)]
    return relative_path(*parts)


def _describe(value: object) -> str:
    if isinstance(value, dict):
        return f"an object with the keys {list(value)!r:.120}"
    return f"{value!r:.60}"
