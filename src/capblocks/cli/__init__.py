"""The ``capblocks`` command. Commands import the library only when they run, to keep help fast."""

import sys
import warnings
from typing import Any

import typer

from capblocks.cli import bench, caption, demo, prepare, score, train
from capblocks.errors import InputError, MissingExtraError

app = typer.Typer(
    help="Prepare data, train captioners, caption photos, score captions and time blocks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    prepare.prepare,
    train.train,
    caption.caption,
    caption.evaluate,
    score.score,
    bench.bench,
):
    app.command()(command)


def _print_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main() -> None:
    warnings.showwarning = _print_warning
    try:
        app()
    except (InputError, MissingExtraError, OSError) as error:
        sys.exit(f"error: {error}")
