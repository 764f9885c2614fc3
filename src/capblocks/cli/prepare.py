"""``capblocks prepare``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from capblocks.cli.options import Column, Device, Join, Precision, Quiet, assignments


def prepare(
    captions: Annotated[
        list[Path], Argument(help="A table, JSON, a folder, or a dataset's Parquet files.")
    ],
    out: Annotated[Path, Option(help="The folder to write.")],
    images: Annotated[Path | None, Option(help="The folder of photos.")] = None,
    features: Annotated[Path | None, Option(help="Precomputed features.")] = None,
    backbone: Annotated[
        str | None,
        Option(help="A Hugging Face name or folder.  [default: facebook/dinov2-small]"),
    ] = None,
    split: Annotated[
        list[str] | None, Option(metavar="NAME=FILE", help="A split's list of images; repeat it.")
    ] = None,
    triplets: Annotated[Path | None, Option(help="A file of scene graphs.")] = None,
    triplet_labels: Annotated[Path | None, Option(help="That file's label names.")] = None,
    detector: Annotated[
        str | None, Option(help="A detector for spatial triplets, as facebook/detr-resnet-50.")
    ] = None,
    scene_graphs: Annotated[
        str | None,
        Option(help="A model that ranks triplets, as google/siglip-base-patch16-224."),
    ] = None,
    inventory: Annotated[
        Path | None, Option(help="Scene graphs whose triplets it ranks.  [default: the captions']")
    ] = None,
    column: Column = None,
    join: Join = "auto",
    device: Device = None,
    precision: Precision = "auto",
    batch_size: Annotated[int | None, Option(help="The photos that it takes at once.")] = None,
    quiet: Quiet = False,
) -> None:
    """Join captions with photos or features into a dataset. The same command again resumes."""
    from capblocks.data import prepare
    from capblocks.data.summary import describe

    dataset = prepare(
        captions if len(captions) > 1 else captions[0],
        out,
        images=images,
        features=features,
        backbone=backbone,
        splits=assignments("--split", split),
        triplets=triplets,
        triplet_labels=triplet_labels,
        detector=detector,
        scene_graphs=scene_graphs,
        inventory=inventory,
        columns=assignments("--column", column),
        join=join,
        device=device,
        precision=precision,
        batch_size=batch_size,
        progress=not quiet,
    )
    print(describe(dataset))
