"""``capblocks train``."""

import json
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from capblocks.cli.options import Device, Judge, Photos, Quiet, assignments
from capblocks.errors import InputError


def train(
    data: Annotated[Path, Argument(help="A prepared dataset.")],
    out: Annotated[Path, Option(help="The run's folder; the best model goes to OUT/model.")],
    model: Annotated[
        str | None,
        Option(help="aoanet, scene-graph-aoa, context-aware, or MODULE:CLASS.  [default: aoanet]"),
    ] = None,
    preset: Annotated[str | None, Option(help="tiny, small, paper, …  [default: small]")] = None,
    start_from: Annotated[
        str | None, Option(metavar="MODEL", help="A saved model, to train further.")
    ] = None,
    seed: int | None = None,
    xe_epochs: Annotated[int | None, Option(help="Epochs of cross-entropy.")] = None,
    scst_epochs: Annotated[int | None, Option(help="Epochs of SCST; 0 skips it.")] = None,
    reward: Annotated[str | None, Option(help="cider, multi-modal or image-text.")] = None,
    photos: Photos = None,
    judge: Judge = None,
    changes: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="NAME=VALUE",
            help="Any setting of the recipe, as xe_rate=5e-4, or the model, as model.layers=0.",
        ),
    ] = None,
    config: Annotated[Path | None, Option(help="A TOML file of the same settings.")] = None,
    tokenizer: Annotated[
        str | None,
        Option(help="unicode, ptb, spaces, or a Hugging Face name or folder.  [default: unicode]"),
    ] = None,
    word_vectors: Annotated[Path | None, Option(help="GloVe, for the triplet encoder.")] = None,
    word_classes: Annotated[Path | None, Option(help="JSON, for the attention losses.")] = None,
    optimizer: Annotated[str | None, Option(help="A class of torch.optim, such as SGD.")] = None,
    device: Device = None,
    workers: Annotated[int | None, Option(help="Processes that read the data.")] = None,
    trackers: Annotated[
        list[str] | None, Option("--tracker", help="One of Accelerate's, as wandb; repeatable.")
    ] = None,
    quiet: Quiet = False,
) -> None:
    """Train a captioner: cross-entropy, then SCST. The same command again resumes."""
    from accelerate import PartialState

    from capblocks.settings import check_names
    from capblocks.training import Recipe, train

    flags: dict[str, Any]
    flags = {"model": model, "preset": preset, "start_from": start_from, "seed": seed}
    flags |= {"xe_epochs": xe_epochs, "scst_epochs": scst_epochs, "reward": reward}
    flags |= {"optimizer": optimizer, "device": device, "workers": workers}
    flags |= {"trackers": trackers or None}
    files = {"tokenizer": tokenizer, "word_vectors": word_vectors, "word_classes": word_classes}
    files |= {"photos": photos, "judge": judge}
    given = {} if config is None else _read_config(config)
    given |= {name: _value(text) for name, text in assignments("--set", changes).items()}
    given |= {name: value for name, value in (flags | files).items() if value is not None}
    options = {k.removeprefix("model."): v for k, v in given.items() if k.startswith("model.")}
    settings = {name: value for name, value in given.items() if not name.startswith("model.")}
    texts = ["model", "preset", "start_from", "optimizer", "device", *files]
    check_names(settings, [*Recipe.names(), "workers", "trackers", *texts], "setting")
    settings |= {name: str(settings[name]) for name in texts if name in settings}
    train(data, out, model_options=options, progress=not quiet, **settings)
    processes = PartialState()
    processes.print(f"The best model is in {out / 'model'}.")
    processes.destroy_process_group()


def _read_config(path: Path) -> dict[str, Any]:
    """Named as for ``--set``. With options, the model is a table, and its name is ``name``."""
    try:
        settings = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not TOML: {error}") from error
    if isinstance(settings.get("model"), dict):
        table = settings.pop("model")
        settings |= {"model" if k == "name" else f"model.{k}": v for k, v in table.items()}
    return settings


def _value(text: str) -> Any:
    """A number or a truth value if it reads as one, else the text."""
    for parse in int, float, json.loads:
        with suppress(ValueError):
            return parse(text.lower())
    return text
