"""The ``capblocks`` command. Commands import the library only when they run, to keep help fast."""

import sys
import warnings
from typing import Any

import typer

from capblocks.cli import bench, caption, demo, prepare, score, train
from capblocks.errors import InputError, MissingExtraError, is_out_of_memory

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

_TO_SAVE_MEMORY = {
    "prepare": "lower --batch-size, or choose a smaller --backbone",
    "train": "split each batch with --set accumulate=4, which resumes the run, or lower "
    "xe_batch_size, scst_batch_size, embedding_batch_size or model.dim",
    **dict.fromkeys(("caption", "evaluate"), "lower --batch-size, --beams or --max-length"),
    "score": "lower the number of images that are scored at once",
    "bench": "choose a lower --size",
}


def _print_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main() -> None:
    warnings.showwarning = _print_warning
    try:
        app()
    except (InputError, MissingExtraError, OSError, MemoryError, RuntimeError) as error:
        if is_out_of_memory(error):
            advice = _TO_SAVE_MEMORY.get(sys.argv[1], "close other programs")
            sys.exit(f"error: out of memory; {advice}")
        if isinstance(error, RuntimeError):
            raise
        sys.exit(f"error: {error}")
