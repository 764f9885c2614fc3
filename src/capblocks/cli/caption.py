"""``capblocks caption`` and ``capblocks evaluate``."""

import json
import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from capblocks.cli.options import Device, Quiet
from capblocks.cli.score import print_scores
from capblocks.errors import InputError

Model = Annotated[str, Argument(help="A model's or a run's folder, or a name on the Hub.")]
Others = Annotated[
    list[str] | None,
    Option("--with", metavar="MODEL", help="Another model, to ensemble with; repeatable."),
]
Beams = Annotated[int, Option(help="1 is greedy decoding.")]
MaxLength = Annotated[int, Option(help="The most tokens in a caption.")]
LengthPenalty = Annotated[float, Option(help="Above 0 favours longer captions.")]
Report = Annotated[
    Path | None, Option(metavar="FILE.html", help="Write a page that shows each word's attention.")
]


def caption(
    model: Model,
    photos: Annotated[list[Path], Argument(help="Photos and folders of photos.")],
    as_json: Annotated[bool, Option("--json", help="Print COCO results.")] = False,
    report: Report = None,
    references: Annotated[Path | None, Option(help="Captions to score the report by.")] = None,
    features: Annotated[Path | None, Option(help="For a model trained on your own.")] = None,
    triplets: Annotated[Path | None, Option(help="For a model trained on your own.")] = None,
    others: Others = None,
    beams: Beams = 3,
    max_length: MaxLength = 20,
    length_penalty: LengthPenalty = 0.7,
    device: Device = None,
    quiet: Quiet = False,
) -> None:
    """Caption photos."""
    from capblocks.inference import caption, explain
    from capblocks.inference.loading import load_ensemble
    from capblocks.inference.sources import photo_paths
    from capblocks.viz import write_report

    if references is not None and report is None:
        raise InputError("--references is for a --report; to print scores, use capblocks score")
    options = _options(beams, max_length, length_penalty, quiet)
    options |= {"features": features, "triplets": triplets}
    names = [model, *(others or ())]
    captioner, title = load_ensemble(names, device), f"Captions by {' + '.join(names)}"
    if report is None:
        captions = caption(captioner, photos, **options)
    else:
        paths = photo_paths(photos)
        explanations = explain(captioner, paths, references=references, **options)
        shown = write_report(explanations, report, title=title, progress=not quiet)
        captions = {path: shown.captions[str(path)] for path in paths}
    if as_json:
        # Photos that share a file name keep their paths, so that no result is lost.
        uses = Counter(path.name for path in captions)
        by_id = {p.name if uses[p.name] == 1 else str(p): text for p, text in captions.items()}
        print(json.dumps(_coco_results(by_id), indent=2))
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
    images: Annotated[Path | None, Option(help="The folder of photos, for the report.")] = None,
    others: Others = None,
    beams: Beams = 3,
    max_length: MaxLength = 20,
    length_penalty: LengthPenalty = 0.7,
    device: Device = None,
    quiet: Quiet = False,
) -> None:
    """Caption a split of a prepared dataset and score it."""
    from capblocks.files import write_json
    from capblocks.inference import evaluate, explain_split
    from capblocks.inference.loading import load_ensemble
    from capblocks.viz import write_report

    if results is not None and results.is_dir():
        raise InputError(f"{results} is a folder; give --results a file")
    if images is not None and report is None:
        raise InputError("--images is for a --report; give that too")
    options = _options(beams, max_length, length_penalty, quiet)
    names = [model, *(others or ())]
    captioner, title = load_ensemble(names, device), f"Captions by {' + '.join(names)}"
    if report is None:
        captions, scores = evaluate(captioner, data, split, **options)
    else:
        if images is None:
            warnings.warn("the report will have no photos; give --images", stacklevel=1)
        explanations = explain_split(captioner, data, split, images=images, **options)
        title += f" for {data}, {split}"
        shown = write_report(explanations, report, title=title, progress=not quiet)
        if shown.scores is None:
            raise InputError(f"wrote {report}, but CIDEr-D needs at least two images in {split}")
        captions, scores = shown.captions, shown.scores
    if results is not None:
        results.parent.mkdir(parents=True, exist_ok=True)
        write_json(results, _coco_results(captions))
    print_scores(scores, as_json)


def _options(beams: int, max_length: int, length_penalty: float, quiet: bool) -> dict[str, Any]:
    decoding = {"beams": beams, "max_length": max_length, "length_penalty": length_penalty}
    return decoding | {"progress": not quiet}


def _coco_results(captions: Mapping[Any, str]) -> list[dict[str, Any]]:
    return [{"image_id": image, "caption": text} for image, text in captions.items()]
