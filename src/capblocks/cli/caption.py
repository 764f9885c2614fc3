"""``capblocks caption`` and ``capblocks evaluate``."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from capblocks.cli.options import Column, Device, Precision, Quiet, Tokenizer, assignments
from capblocks.cli.score import print_scores
from capblocks.errors import InputError

Model = Annotated[str, Argument(help="A model's or a run's folder, or a name on the Hub.")]
Others = Annotated[
    list[str] | None,
    Option("--with", metavar="MODEL", help="Another model, to ensemble with; repeatable."),
]
ModelClass = Annotated[
    str | None, Option(metavar="MODULE:CLASS", help="The class of a model of your own.")
]
Beams = Annotated[int | None, Option(help="1 is greedy decoding.  [default: the model's]")]
MaxLength = Annotated[int | None, Option(help="The most tokens.  [default: the model's]")]
LengthPenalty = Annotated[
    float | None, Option(help="Above 0 favours longer captions.  [default: the model's]")
]
BatchSize = Annotated[int, Option(help="The images that are captioned at once.")]
Report = Annotated[
    Path | None, Option(metavar="FILE.html", help="Write a page that shows each word's attention.")
]


def caption(
    model: Model,
    photos: Annotated[list[Path], Argument(help="Photos and folders of photos.")],
    as_json: Annotated[bool, Option("--json", help="Print COCO results.")] = False,
    report: Report = None,
    references: Annotated[Path | None, Option(help="Captions to score the report by.")] = None,
    column: Column = None,
    prefix: Annotated[str, Option(help="Text that each caption starts with.")] = "",
    features: Annotated[Path | None, Option(help="For a model trained on your own.")] = None,
    triplets: Annotated[Path | None, Option(help="For a model trained on your own.")] = None,
    model_class: ModelClass = None,
    others: Others = None,
    beams: Beams = None,
    max_length: MaxLength = None,
    length_penalty: LengthPenalty = None,
    batch_size: BatchSize = 64,
    device: Device = None,
    precision: Precision = "auto",
    quiet: Quiet = False,
) -> None:
    """Caption photos."""
    from capblocks.data.photo_folder import expand_photos
    from capblocks.inference import CaptionPipeline, explain
    from capblocks.inference.loading import load_ensemble, vocabulary_of
    from capblocks.viz import write_report

    if references is not None and report is None:
        raise InputError("--references is for a --report; to print scores, use capblocks score")
    options: dict[str, Any] = {"beams": beams, "max_length": max_length, "precision": precision}
    options |= {"length_penalty": length_penalty, "batch_size": batch_size, "progress": not quiet}
    options |= {"features": features, "triplets": triplets, "prefix": prefix}
    names = [model, *(others or ())]
    captioner = load_ensemble(names, device, model_class)
    title = f"Captions by {' + '.join(names)}"
    ids = expand_photos(photos, not quiet)
    if report is None:
        captions = dict(zip(ids, CaptionPipeline(captioner, **options)([*ids]), strict=True))
    else:
        columns = assignments("--column", column)
        explanations = explain(captioner, ids, references=references, columns=columns, **options)
        cut = vocabulary_of(captioner).score_tokenizer
        shown = write_report(explanations, report, title=title, tokenizer=cut, progress=not quiet)
        captions = {path: shown.captions[str(path)] for path in ids}
    if as_json:
        print(json.dumps(_coco_results({ids[path]: captions[path] for path in ids}), indent=2))
    else:
        for path, text in captions.items():
            print(f"{path}\t{text}")


def evaluate(
    model: Model,
    data: Annotated[Path, Argument(help="A prepared dataset.")],
    split: str = "val",
    results: Annotated[Path | None, Option(help="Write the captions here as COCO results.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the scores as JSON.")] = False,
    report: Report = None,
    images: Annotated[
        Path | None, Option(help="The photos or their dataset, for the report.")
    ] = None,
    tokenizer: Tokenizer = None,
    model_class: ModelClass = None,
    others: Others = None,
    beams: Beams = None,
    max_length: MaxLength = None,
    length_penalty: LengthPenalty = None,
    batch_size: BatchSize = 64,
    device: Device = None,
    precision: Precision = "auto",
    quiet: Quiet = False,
) -> None:
    """Caption a split of a prepared dataset and score it."""
    from capblocks.inference import evaluate, explain_split
    from capblocks.inference.loading import load_ensemble, vocabulary_of
    from capblocks.outputs import check_output, image_rows, write_rows
    from capblocks.viz import write_report

    coco_results = image_rows("a results file", "caption")
    if results is not None:
        check_output(results, coco_results)
    if images is not None and report is None:
        raise InputError("--images is for a --report; give that too")
    options: dict[str, Any] = {"beams": beams, "max_length": max_length, "precision": precision}
    options |= {"length_penalty": length_penalty, "batch_size": batch_size, "progress": not quiet}
    names = [model, *(others or ())]
    captioner = load_ensemble(names, device, model_class)
    title = f"Captions by {' + '.join(names)}"
    cut = tokenizer or vocabulary_of(captioner).score_tokenizer
    if report is None:
        captions, scores = evaluate(captioner, data, split, tokenizer=cut, **options)
    else:
        if images is None:
            warnings.warn("the report will have no photos; give --images", stacklevel=1)
        explanations = explain_split(captioner, data, split, images=images, **options)
        title += f" for {data}, {split}"
        shown = write_report(explanations, report, title=title, tokenizer=cut, progress=not quiet)
        if shown.scores is None:
            raise InputError(f"wrote {report}, but CIDEr-D needs at least two images in {split}")
        captions, scores = shown.captions, shown.scores
    if results is not None:
        write_rows(results, coco_results, _coco_results(captions))
    print_scores(scores, as_json)


def _coco_results(captions: Mapping[Any, str]) -> list[dict[str, Any]]:
    return [{"image_id": image, "caption": text} for image, text in captions.items()]
