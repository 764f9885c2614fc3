"""The `score` command. The library is imported inside the functions, to keep `--help` fast."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from capblocks.cli.options import Column, Device, Join, Judge, Photos, Tokenizer, assignments
from capblocks.errors import InputError

if TYPE_CHECKING:
    from capblocks.data.readers import CaptionedImage
    from capblocks.metrics import Difference, Scores


def score(
    references: Annotated[Path, Argument(help="Reference captions, in any supported format.")],
    results: Annotated[
        Path | None,
        Argument(help="Generated captions, as COCO results. With --photos they may come alone."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    per_image: Annotated[Path | None, Option(help="Write each image's scores as JSON.")] = None,
    against: Annotated[Path | None, Option(help="Other results, for a paired test.")] = None,
    corpus: Annotated[Path | None, Option(help="Captions for CIDEr-D's frequencies.")] = None,
    photos: Photos = None,
    judge: Judge = None,
    device: Device = None,
    tokenizer: Tokenizer = None,
    column: Column = None,
    join: Join = "auto",
    meteor: Annotated[bool, Option("--meteor", help="Add METEOR, which needs Java.")] = False,
    spice: Annotated[bool, Option("--spice", help="Add SPICE, which needs Java.")] = False,
    java_timeout: Annotated[int, Option(min=1, help="Seconds for each Java metric.")] = 3600,
) -> None:
    """Score generated captions as the COCO evaluation does."""
    from capblocks import metrics
    from capblocks.data.catalogue import Catalogue
    from capblocks.data.photo_folder import photos_of
    from capblocks.data.readers import CaptionedImage, read_captions, read_results
    from capblocks.metrics.image_text import DEFAULT_JUDGE
    from capblocks.outputs import check_output, image_rows, write_rows

    per_image_scores = image_rows(
        "a file of per-image scores", r"BLEU-\d|ROUGE-L|CIDEr-D|METEOR|SPICE|(Ref)?ImageText"
    )
    if per_image:
        check_output(per_image, per_image_scores)
    columns = assignments("--column", column)
    if photos is None and (results is None or judge):
        raise InputError("give references and results; a --judge, or results alone, need --photos")
    if results is None:
        results, truths = references, None
        ours, theirs = read_results(results), read_results(against) if against else None
        images = [CaptionedImage(name, None, (), None) for name in ours | (theirs or {})]
    else:
        images = read_captions(references, columns)
        truths, catalogue = _captions_of(images), Catalogue(images, join)
        ours = catalogue.results(results, references)
        theirs = catalogue.results(against, references) if against else None
    options: dict[str, Any] = {"meteor": meteor, "spice": spice, "java_timeout": java_timeout}
    options["tokenizer"] = tokenizer or "auto"
    if corpus:
        options["corpus"] = _captions_of(read_captions(corpus, columns))
    if photos:
        rows = [n for n, x in enumerate(images) if x.id in ours or x.id in (theirs or ())]
        found = zip(rows, photos_of(images, rows, photos), strict=True)
        options["photos"] = {images[row].id: photo for row, photo in found}
        options["judge"] = metrics.ImageTextScore(judge or DEFAULT_JUDGE, device=device)

    with _naming(f"can't score {results}" + (f" with --corpus {corpus}" if corpus else "")):
        scores = metrics.score(truths, ours, **options)
    differences = None
    if theirs:
        with _naming(f"can't compare {results} with {against}"):
            differences = metrics.compare(scores, metrics.score(truths, theirs, **options))
    if per_image:
        each = [{"image_id": image, **row} for image, row in scores.per_image.items()]
        write_rows(per_image, per_image_scores, each)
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
    width = 1 + max(map(len, scores))
    header = f"{'':{width}}{'score':>7}  {'95% interval':^18}"
    lines = [header + (f"  difference  {'95% interval':^18}  {'p':>5}" if differences else "")]
    for metric, (low, high) in scores.intervals().items():
        lines.append(f"{metric:{width}}{scores[metric]:7.4f}  [{low:7.4f}, {high:7.4f}]")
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


@contextmanager
def _naming(files: str) -> Iterator[None]:
    """Add the files' names to an error from the metrics, which see only captions."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{files}: {error}") from error
