"""``capblocks train``."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from capblocks.cli.options import Quiet, assignments


def train(
    data: Annotated[Path, Argument(help="A prepared dataset.")],
    out: Annotated[Path, Option(help="The run's folder; the best model goes to OUT/model.")],
    model: Annotated[str, Option(help="aoanet, scene-graph-aoa or context-aware.")] = "aoanet",
    preset: Annotated[str, Option(help="tiny, small, paper, …")] = "small",
    seed: int | None = None,
    xe_epochs: Annotated[int | None, Option(help="Epochs of cross-entropy.")] = None,
    scst_epochs: Annotated[int | None, Option(help="Epochs of SCST; 0 skips it.")] = None,
    reward: Annotated[str | None, Option(help="cider or multi-modal.")] = None,
    changes: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="NAME=VALUE",
            help="Any setting of the recipe, as xe_rate=5e-4, or the model, as model.layers=0.",
        ),
    ] = None,
    word_vectors: Annotated[Path | None, Option(help="GloVe, for the triplet encoder.")] = None,
    word_classes: Annotated[Path | None, Option(help="JSON, for the attention losses.")] = None,
    quiet: Quiet = False,
) -> None:
    """Train a captioner: cross-entropy, then SCST. The same command again resumes."""
    from capblocks.training import Recipe, train

    flags = {"seed": seed, "xe_epochs": xe_epochs, "scst_epochs": scst_epochs, "reward": reward}
    changed = {name: _value(text) for name, text in assignments("--set", changes).items()}
    options = {k.removeprefix("model."): v for k, v in changed.items() if k.startswith("model.")}
    settings = {name: value for name, value in changed.items() if not name.startswith("model.")}
    settings |= {name: value for name, value in flags.items() if value is not None}
    Recipe.of(model, preset, settings)  # a setting named like an argument of train is an error too
    train(
        data,
        out,
        model=model,
        preset=preset,
        model_options=options,
        word_vectors=word_vectors,
        word_classes=word_classes,
        progress=not quiet,
        **settings,
    )
    print(f"The best model is in {out / 'model'}.")


def _value(text: str) -> Any:
    """A number or a truth value if it reads as one, else the text."""
    for parse in int, float, json.loads:
        with suppress(ValueError):
            return parse(text.lower())
    return text
