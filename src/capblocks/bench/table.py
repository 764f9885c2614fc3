"""Results as text."""

from collections.abc import Callable

from capblocks.bench.results import Measured, Results, Row

_LABELS = {"size": "size", "dtype": "dtype", "pass": "direction", "bound": "bound"}
_LEGEND = (
    "Times are the median ± the interquartile range, and MB is the peak of tensor memory.\n"
    "Ceiling is the speed as a share of the most that the device's arithmetic or memory allows."
)


def format_table(results: Results) -> str:
    """The hardware and ceilings, then each block's rows under its name."""
    rows, names = results.rows, list(dict.fromkeys(row.name for row in results.rows))
    columns = [
        [label, *(getattr(row, key) or "" for row in rows)] for label, key in _LABELS.items()
    ]
    columns += _figures(rows, "eager") + _figures(rows, "compiled") + _figures(rows, "graphed")
    aligned = [
        [(str.ljust if n < len(_LABELS) else str.rjust)(x, max(map(len, cells))) for x in cells]
        for n, cells in enumerate(columns)
        if any(cells[1:])
    ]
    headings, *body = ("  ".join(["", *cells]).rstrip() for cells in zip(*aligned, strict=True))

    ceilings = results.ceilings
    matmul = (f"{rate / 1e9:,.0f} GFLOP/s in {dtype}" for dtype, rate in ceilings.matmul.items())
    limits = f"Ceilings: {', '.join(matmul)}, {ceilings.bandwidth / 1e9:,.0f} GB/s"
    lines = [describe_setup(results), limits, "", headings]
    for name in names:
        lines += [name, *(line for row, line in zip(rows, body, strict=True) if row.name == name)]
    lines += ["", _LEGEND]
    if any(row.eager.speedup for row in rows):
        lines.append(f"The speed-up is over eager {names[0]}, timed in the same turns.")
    for reason in dict.fromkeys(row.not_compiled for row in rows):
        if reason == "skipped":
            lines.append("To compile the skipped rows, pass --compile (compile=True in Python).")
        elif reason:
            lines.append(f"Not compiled: {reason}")
    return "\n".join(lines)


def describe_setup(results: Results) -> str:
    """The hardware and versions, on one line."""
    facts = results.environment
    if facts["device"] == "cuda":
        settings = f"CUDA {facts['cuda']}, TF32 {'on' if facts['tf32'] else 'off'}"
    else:
        settings = f"{facts['cpu_capability']}, threads: {facts['threads']}"
    versions = ", ".join(f"{name} {facts[name]}" for name in ("torch", "python", "capblocks"))
    return f"{facts['hardware']} ({settings}); {versions}"


def _figures(rows: list[Row], mode: str) -> list[list[str]]:
    """The columns for one way of running, each under its heading."""
    cells: dict[str, Callable[[Measured], str]] = {
        f"{mode} ms": _milliseconds,
        "speed-up": lambda m: f"{m.speedup:.2f}×" if m.speedup else "",
        "MB": lambda m: "" if m.peak_memory is None else f"{m.peak_memory / 1e6:.1f}",
        "ceiling": lambda m: "" if m.ceiling_share is None else f"{m.ceiling_share:.0%}",
        "first call": lambda m: f"{m.first_call:.1f} s" if mode == "compiled" else "",
    }
    found = [getattr(row, mode) for row in rows]
    return [[heading, *(cell(m) if m else "" for m in found)] for heading, cell in cells.items()]


def _milliseconds(measured: Measured) -> str:
    median, spread = measured.median * 1e3, measured.spread * 1e3
    decimals = sum(median < limit for limit in (100, 10, 1))
    return f"{median:.{decimals}f} ± {spread:.{decimals}f}"
