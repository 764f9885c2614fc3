"""Training curves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from capblocks.errors import InputError
from capblocks.files import read_json
from capblocks.viz.figures import BLUE, ORANGE, finished, new_figure, open_frame

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLOURS = {"train": BLUE, "val": ORANGE}
_MOST_COLUMNS = 4
_PANEL, _HEADING = (2.7, 1.9), 0.35  # inches


class _Phase(NamedTuple):
    seconds: dict[int, float]  # by epoch
    curves: dict[tuple[str, str], dict[int, float]]  # by split and measure, then by epoch


def plot_history(run: str | Path | Sequence[Mapping[str, Any]]) -> Figure:
    """For each phase of a run, a curve of everything that was measured in training and validation.

    Args:
        run: A run's folder, its ``history.json``, or that file's entries.

    Example:
        >>> entry = {"phase": "xe", "epoch": 1, "train": {"loss": 2.5}, "val": {}, "seconds": 9}
        >>> [axes.get_title() for axes in plot_history([entry]).axes]
        ['train loss']
    """
    phases = _phases(run)
    columns = min(_MOST_COLUMNS, max(len(phase.curves) for phase in phases.values()))
    rows = [-(-len(phase.curves) // columns) for phase in phases.values()]
    heights = [_HEADING + _PANEL[1] * count for count in rows]
    figure = new_figure(_PANEL[0] * columns, sum(heights))
    parts = figure.subfigures(len(phases), squeeze=False, height_ratios=heights)[:, 0]
    for part, count, (name, phase) in zip(parts, rows, phases.items(), strict=True):
        part.suptitle(f"{name}, {_duration(phase)}", x=0.005, ha="left", fontweight="bold")
        cells = part.add_gridspec(count, columns)
        for number, ((split, measure), curve) in enumerate(phase.curves.items()):
            axes = part.add_subplot(cells[number])
            axes.plot(list(curve), list(curve.values()), "o-", ms=3.5, color=_COLOURS[split])
            axes.set_title(f"{split} {measure}", fontsize=10)
            axes.set_xlabel("epoch", fontsize=8)
            axes.set_xlim(min(phase.seconds) - 0.5, max(phase.seconds) + 0.5)
            axes.locator_params(axis="x", integer=True, nbins=8, min_n_ticks=1)
            axes.locator_params(axis="y", nbins=4)
            axes.yaxis.set_major_formatter("{x:.4g}")
            axes.grid(alpha=0.25)
            open_frame(axes)
    return finished(figure)


def _phases(run: str | Path | Sequence[Mapping[str, Any]]) -> dict[str, _Phase]:
    source: object = "the history"
    entries: Any = run
    if isinstance(run, str | Path):
        source = path = Path(run) / "history.json" if Path(run).is_dir() else Path(run)
        entries = read_json(path)
    phases: dict[str, _Phase] = {}
    try:
        for entry in entries:
            phase, epoch = phases.setdefault(entry["phase"], _Phase({}, {})), int(entry["epoch"])
            phase.seconds[epoch] = float(entry["seconds"])
            for split in _COLOURS:
                for measure, value in entry[split].items():
                    phase.curves.setdefault((split, measure), {})[epoch] = float(value)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{source} must list epochs with phase, epoch, train, val and seconds: {error!r}"
        ) from error
    if not (measured := {name: phase for name, phase in phases.items() if phase.curves}):
        raise InputError(f"{source} has no epochs to draw")
    return measured


def _duration(phase: _Phase) -> str:
    seconds = sum(phase.seconds.values())
    if seconds >= 7200:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 120 else f"{seconds:.0f} s"
