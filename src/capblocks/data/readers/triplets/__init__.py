"""Scene graphs, as ranked subject-predicate-object triplets."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from capblocks.data.readers.json_files import field, stream_json
from capblocks.data.readers.keys import checked_id, first_time, image_key
from capblocks.data.readers.triplets.benchmark import find_legend, predicted_triplets
from capblocks.data.readers.triplets.labelled import plain_triplets, visual_genome_triplets
from capblocks.data.readers.triplets.ranking import Triplet, first_distinct
from capblocks.errors import InputError

__all__ = ["Triplet", "read_triplets"]


def read_triplets(
    path: Path | str,
    *,
    top: int = 20,
    labels: Path | str | None = None,
    key: Callable[[str], str] = image_key,
) -> Iterator[tuple[str, list[Triplet]]]:
    """Stream (image key, its `top` best distinct triplets, best first).

    Args:
        path: Scene-Graph-Benchmark predictions, Visual Genome relationships, or plain JSON such
            as `{"a.jpg": [["man", "riding", "horse", 0.9]]}`.
        top: How many triplets to keep for an image.
        labels: The label names for Scene-Graph-Benchmark predictions, if not beside them.
        key: With ``str``, names stay whole, with their folders.
    """
    if top < 1:
        raise InputError(f"the number of triplets for an image should be at least 1, not {top}")
    path = Path(path)
    seen: dict[str, int | str] = {}
    legend = None
    anonymous: list[int] = []
    ranked: Iterable[Triplet]
    for number, (name, record) in enumerate(stream_json(path), start=1):
        where = f"{path}, record {number}" if name is None else f"{path}, key {name!r:.120}"
        if name is None:
            field(record, "relationships", where)
            if "image_id" not in record:
                anonymous.append(number)
                continue
            image = checked_id(record["image_id"], where)
            ranked = visual_genome_triplets(record, f"{where} (image {image})")
        elif isinstance(record, dict):
            field(record, "rel_pairs", where)  # Other JSON shouldn't be told to bring labels.
            legend = legend or find_legend(path, Path(labels) if labels else None)
            image = legend.image_name(name, where)
            ranked = predicted_triplets(record, legend, where)
        else:
            image, ranked = name, plain_triplets(record, where)
        yield first_time(seen, key(str(image)), image, where), first_distinct(ranked, top)
    if not seen:
        reason = "no record has an 'image_id'" if anonymous else "the file lists no images"
        raise InputError(f"{path}: {reason}")
    if anonymous:
        # These can't be joined to any image, so leaving them out gives no image wrong triplets.
        warnings.warn(
            f"{path}, record {anonymous[0]}: skipped, as it has no 'image_id' "
            f"({len(anonymous)} skipped in all)",
            stacklevel=2,
        )
