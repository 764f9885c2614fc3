"""``capblocks demo``."""

from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Option

from capblocks.cli.options import Quiet
from capblocks.cli.score import print_scores


def demo(
    out: Annotated[Path | None, Option(help="Keep the data, model and report here.")] = None,
    quiet: Quiet = False,
) -> None:
    """Draw scenes of coloured shapes, train on them, and caption unseen ones. No download."""
    from capblocks.demo import demo

    result = demo(out, progress=not quiet)
    print(f"\n{'Held-out scene':<42}Caption")
    for name, text in islice(result.captions.items(), 8):
        print(f"{' '.join(result.scenes[name]):<42}{text}")
    print()
    print_scores(result.scores, False)
    print(
        f"\n{result.accuracy:.1%} of {len(result.captions)} held-out captions name the right "
        "objects and relation."
    )
    if out is not None:
        print(f"The model is in {out / 'model'} and its data in {out / 'data'}.")
        print(f"Open {out / 'report.html'} to see where it looked for each word.")
    else:
        print("With --out DIR, it keeps the model and a page that shows where it looked.")
