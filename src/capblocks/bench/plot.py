"""Results as a picture."""

from pathlib import Path
from typing import Any

from capblocks.bench.results import Results
from capblocks.bench.table import describe_setup
from capblocks.errors import InputError, import_extra
from capblocks.files import replacing
from capblocks.outputs import Kind, check_output

_STYLES = {
    "eager": ("#0072b2", "o", -0.27),
    "compiled": ("#d55e00", "D", 0),
    "graphed": ("#009e73", "s", 0.27),
}
_INCHES_A_ROW = 0.24
_CREATOR = "A plot drawn by capblocks.bench"


def check_plot_path(path: Path) -> None:
    """Raise if a plot couldn't be saved there, so that a caller can ask before it measures."""
    _new_figure()
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"can't tell a plot's format from {path}; end it in .png, .svg or .pdf")
    if not path.parent.is_dir():
        raise InputError(f"can't write {path}: there is no folder {path.parent}")
    check_output(path, Kind("a plot", lambda plot: _CREATOR.encode() in plot.read_bytes()))


def save_plot(results: Results, path: Path) -> None:
    """One line for each row: its time on the left, its share of the ceiling on the right."""
    check_plot_path(path)
    rows = results.rows
    figure = _new_figure(figsize=(11, 1.6 + _INCHES_A_ROW * len(rows)), layout="constrained")
    times, shares = figure.subplots(1, 2, sharey=True)
    for mode, (color, marker, offset) in _STYLES.items():
        found = {y + offset: m for y, row in enumerate(rows) if (m := getattr(row, mode))}
        if not found:
            continue
        ys, measured = list(found), found.values()
        medians, errors = [1e3 * m.median for m in measured], [500 * m.spread for m in measured]
        times.errorbar(medians, ys, xerr=errors, fmt=marker, ms=4, color=color, label=mode)
        shares.barh(ys, [100 * (m.ceiling_share or 0) for m in measured], height=0.27, color=color)

    labels = [f"{row.name}  {row.size}, {row.dtype}, {row.direction}" for row in rows]
    times.set_yticks(range(len(rows)), labels, fontsize=8)
    times.set(xscale="log", ylim=(len(rows) - 0.5, -0.5))
    times.set_xlabel("ms a call (median, interquartile range)")
    shares.set(
        xlabel="% of the matmul or bandwidth ceiling", xlim=(0, max(100, *shares.get_xlim()))
    )
    for axes in times, shares:
        axes.grid(axis="x", alpha=0.3)
        axes.set_axisbelow(True)
        for y in range(0, len(rows), 2):
            axes.axhspan(y - 0.5, y + 0.5, color="0.95", zorder=0)
    figure.legend(loc="outside lower right", ncols=3, frameon=False)
    figure.suptitle(describe_setup(results), fontsize=10)
    try:
        with replacing(path) as draft:
            kind = path.suffix[1:].lower()
            figure.savefig(draft, format=kind, dpi=130, metadata={"Creator": _CREATOR})
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from error


def _new_figure(**options: Any) -> Any:
    # Unlike pyplot, a bare Figure needs no display and leaves the caller's own plots alone.
    return import_extra("matplotlib.figure", extra="plots").Figure(**options)
