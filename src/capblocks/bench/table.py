"""A report as text."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from capblocks.bench.results import Measured, Report, Row

_LABELS = "size", "dtype", "pass", "bound"
_FIGURES = "eager ms", "MB", "ceiling", "compiled ms", "MB", "ceiling", "first call"
_LEGEND = (
    "Times are median ± interquartile range. MB is peak tensor memory. Ceiling is the share\n"
    "reached of whichever one binds. The compiled form's first call includes compiling."
)


def format_table(report: Report) -> str:
    """The hardware and ceilings, then each block's rows under its name."""
    headings, body = [*_LABELS, *_FIGURES], [_cells(row) for row in report.rows]
    widths = [max(map(len, column)) for column in zip(headings, *body, strict=True)]

    def line(cells: list[str]) -> str:
        aligned = (
            cell.ljust(width) if column < len(_LABELS) else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(cells, widths, strict=True))
        )
        return "  ".join(["", *aligned]).rstrip()

    matmul = (f"{rate / 1e9:,.0f} GFLOP/s in {key}" for key, rate in report.ceilings.matmul.items())
    ceilings = f"Ceilings: {', '.join(matmul)}, {report.ceilings.bandwidth / 1e9:,.0f} GB/s"
    lines, name = [describe_setup(report), ceilings, "", line(headings)], None
    for row, cells in zip(report.rows, body, strict=True):
        if row.name != name:
            lines.append(name := row.name)
        lines.append(line(cells))
    reasons = dict.fromkeys(row.not_compiled or "" for row in report.rows)
    details = [f"Compiling {reason}" for reason in reasons if ":" in reason]
    if "skipped" in reasons:
        details.append("To compile the skipped rows, pass --compile (compile=True in Python).")
    return "\n".join([*lines, "", _LEGEND, *details])


def describe_setup(report: Report) -> str:
    """The hardware and versions, on one line."""
    facts = report.environment
    if facts["device"] == "cuda":
        settings = f"CUDA {facts['cuda']}, TF32 {'on' if facts['tf32'] else 'off'}"
    else:
        settings = f"{facts['cpu_capability']}, threads: {facts['threads']}"
    versions = ", ".join(f"{name} {facts[name]}" for name in ("torch", "python", "capblocks"))
    return f"{facts['hardware']} ({settings}); {versions}"


def _cells(row: Row) -> list[str]:
    cells = [row.size, row.dtype, row.direction, row.bound, *_figures(row.eager)]
    if row.compiled is None:
        return [*cells, str(row.not_compiled).partition(":")[0], "", "", ""]
    return [*cells, *_figures(row.compiled), f"{row.compiled.first_call:.1f} s"]


def _figures(measured: Measured) -> list[str]:
    median, spread = measured.median * 1e3, measured.spread * 1e3
    decimals = sum(median < limit for limit in (100, 10, 1))
    return [
        f"{median:.{decimals}f} ± {spread:.{decimals}f}",
        f"{measured.peak_memory / 1e6:.1f}",
        f"{measured.ceiling_share:.0%}",
    ]
