"""The `score` command. The library is imported inside the functions, to keep `--help` fast."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from capblocks.errors import InputError
from capblocks.files import write_json

if TYPE_CHECKING:
    from capblocks.data.readers import CaptionedImage
    from capblocks.metrics import Difference, Scores


def score(
    references: Annotated[Path, Argument(help="Reference captions, in any supported format.")],
    results: Annotated[Path, Argument(help="Generated captions, as COCO results.")],
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    per_image: Annotated[Path | None, Option(help="Write each image's scores as JSON.")] = None,
    against: Annotated[Path | None, Option(help="Other results, for a paired test.")] = None,
    corpus: Annotated[Path | None, Option(help="Captions for CIDEr-D's frequencies.")] = None,
    meteor: Annotated[bool, Option("--meteor", help="Add METEOR, which needs Java.")] = False,
    spice: Annotated[bool, Option("--spice", help="Add SPICE, which needs Java.")] = False,
    java_timeout: Annotated[int, Option(min=1, help="Seconds for each Java metric.")] = 3600,
) -> None:
    """Score generated captions as the COCO evaluation does."""
    from capblocks import metrics
    from capblocks.data.readers import read_captions

    inputs = [path.resolve() for path in (references, results, against, corpus) if path]
    if per_image and (per_image.is_dir() or per_image.resolve() in inputs):
        raise InputError(
            f"{per_image} is a folder or one of the inputs; give --per-image a new file"
        )
    images = read_captions(references)
    truths = _captions_of(images)
    ours = _joined(results, images, references)
    theirs = _joined(against, images, references) if against else None
    options: dict[str, Any] = {"meteor": meteor, "spice": spice, "java_timeout": java_timeout}
    if corpus:
        options["corpus"] = _captions_of(read_captions(corpus))

    with _naming(f"can't score {results}" + (f" with --corpus {corpus}" if corpus else "")):
        scores = metrics.score(truths, ours, **options)
    differences = None
    if theirs:
        with _naming(f"can't compare {results} with {against}"):
            differences = metrics.compare(scores, metrics.score(truths, theirs, **options))
    if per_image:
        rows = scores.per_image.items()
        try:
            write_json(per_image, [{"image_id": image, **row} for image, row in rows])
        except OSError as error:
            raise InputError(f"can't write {per_image}: {error.strerror}") from error
    print_scores(scores, as_json, differences)


def print_scores(
    scores: "Scores", as_json: bool, differences: "Mapping[str, Difference] | None" = None
) -> None:
    """Print scores, and a paired test's outcome if there is one, as JSON or as a table."""
    typer.echo((_json if as_json else _table)(scores, differences or {}))


def _json(scores: "Scores", differences: "Mapping[str, Difference]") -> str:
    report: dict[str, object] = {
        **scores,
        "images": len(scores.images),
        "signature": scores.signature,
        "intervals": scores.intervals(),
        "diagnostics": scores.diagnostics._asdict(),
    }
    if differences:
        report["comparison"] = {metric: gap._asdict() for metric, gap in differences.items()}
    return json.dumps(report, indent=2)


def _table(scores: "Scores", differences: "Mapping[str, Difference]") -> str:
    header = f"{'':8}{'score':>7}  {'95% interval':^18}"
    lines = [header + (f"  difference  {'95% interval':^18}  {'p':>5}" if differences else "")]
    for metric, (low, high) in scores.intervals().items():
        lines.append(f"{metric:8}{scores[metric]:7.4f}  [{low:7.4f}, {high:7.4f}]")
        if metric in differences:
            gap, (low, high), p_value = differences[metric]
            lines[-1] += f"  {gap:+10.4f}  [{low:+7.4f}, {high:+7.4f}]  {p_value:5.3f}"
    length, distinct, bad_endings = scores.diagnostics
    summary = (
        f"images: {len(scores.images):,}, mean length: {length:.1f}, "
        f"distinct: {distinct:.1%}, bad endings: {bad_endings:.1%}"
    )
    return "\n".join([*map(str.rstrip, lines), "", summary, scores.signature])


def _captions_of(images: "Sequence[CaptionedImage]") -> dict[int | str, tuple[str, ...]]:
    return {image.id: image.captions for image in images if image.captions}


def _joined(
    path: Path, images: "Sequence[CaptionedImage]", references: Path
) -> dict[int | str, str]:
    """The captions of a results file, under the ids that the references use."""
    from capblocks.data.readers import read_results

    results = read_results(path)
    joined: dict[int | str, str] = {}
    matches = zip(results.items(), _meant_by(list(results), images), strict=True)
    for number, ((name, caption), meant) in enumerate(matches, 1):
        where = f"{path}, result {number}: image {name!r}"
        if not meant:
            raise InputError(f"{where} isn't in {references}")
        if len(meant) > 1:
            choices = " or ".join(f"id {image.id!r} ({image.file_name})" for image in meant[:2])
            raise InputError(f"{where} is ambiguous: in {references} it could be {choices}")
        (image,) = meant
        if image.id in joined:
            raise InputError(f"{where} is id {image.id!r}, which already has a result")
        if not image.captions:
            raise InputError(f"{where} has no reference captions in {references}")
        joined[image.id] = caption
    return joined


def _meant_by(
    names: Sequence[int | str], images: "Sequence[CaptionedImage]"
) -> "list[list[CaptionedImage]]":
    """The images that each result's id or file name could stand for."""
    from capblocks.data.readers import PHOTO_SUFFIXES, image_key

    by_id, by_file = defaultdict(list), defaultdict(list)
    for image in images:
        by_id[image_key(image.id)].append(image)
        by_file[image_key(image.file_name or image.id)].append(image)
    bare = {name for name in names if Path(str(name)).suffix.lower() not in PHOTO_SUFFIXES}
    # A bare 7 is an id, as in COCO. Only if some of them aren't ids could it also mean 7.jpg.
    stems = any(image_key(name) in by_file and image_key(name) not in by_id for name in bare)

    def meant(name: int | str) -> "list[CaptionedImage]":
        with_id, with_file = by_id[image_key(name)], by_file[image_key(name)]
        either = list(dict.fromkeys(with_id + with_file))
        if name in bare:
            return either if stems else with_id
        return [image for image in either if name in (image.id, image.file_name)] or with_file

    return list(map(meant, names))


@contextmanager
def _naming(files: str) -> Iterator[None]:
    """Add the files' names to an error from the metrics, which see only captions."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{files}: {error}") from error
