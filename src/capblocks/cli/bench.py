"""``capblocks bench``."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def bench(
    blocks: Annotated[
        list[str] | None,
        Argument(
            metavar="[BLOCK]...",
            help="Blocks, losses or rewards, or package.module:function for your own. With none, "
            "all are timed, at the small size and uncompiled. With several, each is compared with "
            "the first.",
        ),
    ] = None,
    device: Annotated[
        str | None, Option(help="cpu, cuda or cuda:N. By default, CUDA if there is one.")
    ] = None,
    size: Annotated[
        list[str] | None,
        Option(
            help="tiny, small, medium or large, with any changes, as in small,dim=128,regions=100; "
            "repeatable. By default, small and medium."
        ),
    ] = None,
    dtype: Annotated[
        list[str] | None,
        Option(
            help="float32, bfloat16 or float16; repeatable. By default float32, and bfloat16 "
            "where the device supports it."
        ),
    ] = None,
    compile: Annotated[
        bool | None,
        Option(
            "--compile/--no-compile",
            help="Also time under torch.compile. By default, for the blocks that you name, except "
            "those that loop over a caption's words.",
        ),
    ] = None,
    seconds: Annotated[float, Option(min=0, help="The least time spent timing each row.")] = 0.3,
    as_json: Annotated[bool, Option("--json", help="Print JSON rather than a table.")] = False,
    plot: Annotated[
        Path | None, Option(dir_okay=False, help="Also save a plot: .png, .svg or .pdf.")
    ] = None,
    list_blocks: Annotated[bool, Option("--list", help="List the blocks and stop.")] = False,
) -> None:
    """Time blocks or your own modules: forward and backward, eager beside compiled."""
    import capblocks.bench
    from capblocks.bench.plot import check_plot_path

    if list_blocks:
        names = list(capblocks.bench.CASES)
        print(json.dumps(names) if as_json else "\n".join(names))
        return
    if plot is not None:
        check_plot_path(plot)
    if any(":" in block for block in blocks or ()):
        sys.path.insert(0, str(Path.cwd()))  # as `python -m` would
    with redirect_stdout(sys.stderr):  # whatever a user's module prints stays out of the results
        report = capblocks.bench.bench(
            *blocks or (),
            device=device,
            sizes=size or (),
            dtypes=dtype or (),
            compile=compile,
            min_seconds=seconds,
            progress=True,
        )
    print(json.dumps(report.to_dict(), indent=2) if as_json else report)
    if plot is not None:
        report.plot(plot)
